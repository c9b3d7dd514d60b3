package csv

// Dialect says how csv or tsv is written. Quote is empty if there is none.
type Dialect struct {
	Delimiter    string   `mapstructure:"delimiter"`
	Quote        string   `mapstructure:"quote"`
	Header       bool     `mapstructure:"header"`
	Fields       []string `mapstructure:"fields"`
	NullText     string   `mapstructure:"null_text"`
	DecimalComma bool     `mapstructure:"decimal_comma"`
	Trim         bool     `mapstructure:"trim"`
}
