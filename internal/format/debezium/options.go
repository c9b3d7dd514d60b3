package debezium

// Options shape the rows of a change stream.
type Options struct {
	VersionColumn string `mapstructure:"version_column"`
	DeletedColumn string `mapstructure:"deleted_column"`
	Tombstones    string `mapstructure:"tombstones"`
	Decimals      string `mapstructure:"decimals"`
	Version       string `mapstructure:"version"`
	Truncate      string `mapstructure:"truncate"`
	TimeZone      string `mapstructure:"time_zone"`
	Flattened     bool   `mapstructure:"flattened"`
	Placeholder   string `mapstructure:"placeholder"`
}

// VersionsFromSource reports whether a version is the position in the database's log, and not the offset.
func (o Options) VersionsFromSource() bool { return o.Version == "source" }

// AppliesTruncations reports whether a truncation removes the older rows.
func (o Options) AppliesTruncations() bool { return o.Truncate == "apply" }
