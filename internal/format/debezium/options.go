package debezium

// Options shape the rows of a change stream.
type Options struct {
	VersionColumn string `mapstructure:"version_column" help:"The column for a row's version. Default: _version."`
	DeletedColumn string `mapstructure:"deleted_column" help:"The column that marks a deleted row. Default: _deleted."`
	Tombstones    string `mapstructure:"tombstones" help:"Whether a tombstone is skipped, or makes a deleted row from its key. Default: skip."`
	Decimals      string `mapstructure:"decimals" help:"How decimals without a schema are written. text suits decimal.handling.mode=string. Default: binary."`
	Version       string `mapstructure:"version" help:"Whether a version is the message's offset, or the position in the source's log. Default: offset."`
	Truncate      string `mapstructure:"truncate" help:"Whether a truncation is a dead letter, or removes the older rows. Default: dead_letter."`
	TimeZone      string `mapstructure:"time_zone" help:"The zone of timestamps that have none. Default: UTC."`
	Flattened     bool   `mapstructure:"flattened" help:"The events have lost their envelope to ExtractNewRecordState."`
	Placeholder   string `mapstructure:"placeholder" help:"The connector's unavailable.value.placeholder. Default: __debezium_unavailable_value."`

	// IgnoresKeys says that the messages' keys are something else than their rows', such as subjects.
	IgnoresKeys bool `mapstructure:"-"`
}

// VersionsFromSource reports whether a version is the position in the database's log, and not the offset.
func (o Options) VersionsFromSource() bool { return o.Version == "source" }

// AppliesTruncations reports whether a truncation removes the older rows.
func (o Options) AppliesTruncations() bool { return o.Truncate == "apply" }
