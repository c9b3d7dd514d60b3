package remoting

import (
	"encoding/json"
	"fmt"
)

// Unmarshal reads a reply's body. That is JSON, except that RocketMQ leaves the keys of
// its maps from numbers unquoted, as in {0:"host:10911"}.
func Unmarshal[T any](body []byte, into *T) error {
	if err := json.Unmarshal(quoteKeys(body), into); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return nil
}

// quoteKeys puts quotes round each whole number that is followed by a colon, outside of strings.
func quoteKeys(text []byte) []byte {
	out := make([]byte, 0, len(text)+len(text)/8)
	for len(text) > 0 {
		token := text[:tokenLength(text)]
		text = text[len(token):]

		if isNumeral(token[0]) && len(text) > 0 && text[0] == ':' {
			out = fmt.Appendf(out, `"%s"`, token)
		} else {
			out = append(out, token...)
		}
	}
	return out
}

// tokenLength measures the string, whole number or other single byte with which text begins.
func tokenLength(text []byte) int {
	n := 1
	switch {
	case text[0] == '"':
		for ; n < len(text) && text[n] != '"'; n++ {
			if text[n] == '\\' {
				n++
			}
		}
		return min(n+1, len(text))
	case isNumeral(text[0]):
		for n < len(text) && isNumeral(text[n]) {
			n++
		}
	}
	return n
}

func isNumeral(b byte) bool { return b == '-' || '0' <= b && b <= '9' }
