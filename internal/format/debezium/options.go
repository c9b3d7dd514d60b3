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
