package config

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"chsink/internal/spelling"
)

// variablePrefix starts the name of each variable that sets a key.
const variablePrefix = "SINK_"

// mistypedVariables warns of each SINK_ variable that sets no key, and nearly has the name of one that does.
// It leaves the others alone: Kubernetes sets SINK_PORT for a service of that name, and the file may refer to any.
func (p *problems) mistypedVariables(file []byte) []string {
	// The prefix is left out, or it would make short names look alike.
	var keys []string
	for _, name := range slices.Sorted(maps.Keys(p.keyVariables)) {
		keys = append(keys, strings.TrimPrefix(name, variablePrefix))
	}

	var warnings []string
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		key, hasPrefix := strings.CutPrefix(name, variablePrefix)
		if !hasPrefix || value == "" || p.keyVariables[name] || refersTo(file, name) {
			continue
		}
		if meant, found := spelling.NearMiss(key, keys); found {
			warnings = append(warnings, fmt.Sprintf("the variable %s sets no key, and is ignored; did you mean %s%s?", name, variablePrefix, meant))
		}
	}
	slices.Sort(warnings)
	return warnings
}

// refersTo reports whether a file has ${NAME} or ${NAME:-fallback}.
func refersTo(file []byte, name string) bool {
	return bytes.Contains(file, []byte("${"+name+"}")) || bytes.Contains(file, []byte("${"+name+":-"))
}
