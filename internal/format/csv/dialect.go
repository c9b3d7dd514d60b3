package csv

// Dialect says how csv or tsv is written. Quote is empty if there is none.
type Dialect struct {
	Delimiter    string   `mapstructure:"delimiter" help:"One ASCII character, or tab. By default a comma, or for tsv a tab."`
	Quote        string   `mapstructure:"quote" help:"One ASCII character, or none. By default a double quote, or for tsv none."`
	Header       bool     `mapstructure:"header" help:"Each message starts with a line of names."`
	Fields       []string `mapstructure:"fields" help:"The names of the fields, in order. By default, the table's columns."`
	NullText     string   `mapstructure:"null_text" help:"The text that means NULL unless it is quoted. Default: \\N."`
	DecimalComma bool     `mapstructure:"decimal_comma" help:"Read numbers like 1.234,5."`
	Trim         bool     `mapstructure:"trim" help:"Drop the spaces and tabs around a field that has no quotes."`
}
