package sqltext

import "strings"

// SplitEngine returns the name of the engine that a text starts with, and its arguments. It leaves
// out those that are texts, such as the path and the replica's name of a replicated engine.
func SplitEngine(text string) (name string, arguments []string) {
	tokens := tokenize(text)
	if len(tokens) == 0 {
		return "", nil
	}
	if len(tokens) == 1 || tokens[1] != "(" {
		return tokens[0], nil
	}

	for _, argument := range argumentsOf(tokens) {
		if len(argument) > 0 && !strings.HasPrefix(argument[0], "'") {
			arguments = append(arguments, unquote(strings.Join(argument, "")))
		}
	}
	return tokens[0], arguments
}

// BareNames lists those of a key's expressions that are nothing but a name.
func BareNames(key string) (names []string) {
	for _, item := range pieceOf(key).items() {
		if len(item.tokens) == 1 {
			names = append(names, strings.Join(nameParts(item.token(0)), "."))
		}
	}
	return names
}
