package source

// Options are a driver's own keys of a source: a pointer to a struct whose exported fields have
// mapstructure tags. A field is a string, an int, a bool, a time.Duration, a []string, an
// encoding.TextUnmarshaler, or a struct of those. Each key also gets its SINK_ variable and its
// place in the JSON Schema. A reload compares the structs, so they must hold no functions.
//
// The tag help:"TEXT" is the key's description in the JSON Schema, which editors show.
//
// On a source of another type a key is refused with "applies only to a source of type T". A field
// with the tag only:"WHAT" is refused with "applies only to WHAT" instead, and only if it is not empty.
type Options interface {
	// Complete checks the keys and fills in their defaults, once they have been read. c has the
	// keys that all sources share, with a nil Password if none is set. What Complete changes in c
	// reaches Open, but for TLS and Password.
	Complete(c *Config, keys Keys)
}

// TopicOptions are a driver's own keys of a mapping, declared as Options are.
type TopicOptions interface {
	// Complete checks the keys and fills in their defaults, once they have been read. t has the
	// mapping's Start. Complete may set its Tags and SQL92.
	Complete(t *Topic, keys Keys)
}

// Keys is one source or mapping of the configuration file, as a driver's checks see it. A key is
// named from there, like rack, sasl.mechanism or tags[2], and may be a shared one like username.
type Keys struct {
	// Given reports whether the file or the environment sets the key.
	Given func(key string) bool
	// Refuse reports a mistake, behind the key's file, line and name. The text should give the remedy.
	Refuse func(key, format string, args ...any)
	// Choose refuses a value that is not a valid one. The first of those replaces an empty value.
	Choose func(key string, value *string, valid ...string)
	// Resolve makes a relative path start at the configuration's folder.
	Resolve func(path *string)
}
