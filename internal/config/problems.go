package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// problems completes one configuration, and collects its mistakes.
type problems struct {
	places
	drivers drivers
	folder  string // where relative paths start

	setAside map[string]*yaml.Node // the values of the drivers' own keys
	nodes    int                   // counts the values that have been checked
	choices  map[string][]string   // for keys that take one of a few words
	found    []problem
	standIns standIns

	pasted       map[int]string  // the warning about a value on each line
	keyVariables map[string]bool // the names of all variables that would set a key
}

type problem struct {
	path string
	line int
	text string
}

func newProblems(document Document, d drivers) *problems {
	return &problems{
		places:  places{file: document.Name, lines: map[string]int{}, variables: map[string]string{}},
		drivers: d, folder: document.Folder, setAside: map[string]*yaml.Node{}, choices: map[string][]string{}, standIns: standIns{},
		pasted: map[int]string{}, keyVariables: map[string]bool{},
	}
}

// add notes a mistake. It keeps only the first mistake of a key and of what lies within it, as the
// others follow from that.
func (p *problems) add(path, format string, args ...any) {
	for _, known := range p.found {
		if rest, ok := strings.CutPrefix(path, known.path); ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return
		}
	}
	p.found = append(p.found, problem{path, p.line(path), p.place(path) + ": " + fmt.Sprintf(format, args...)})
}

func (p *problems) dropOnLines(lines map[int]bool) {
	p.found = slices.DeleteFunc(p.found, func(found problem) bool { return lines[found.line] })
}

func (p *problems) err() error {
	slices.SortStableFunc(p.found, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var all []error
	for _, found := range p.found {
		all = append(all, errors.New(found.text))
	}
	return p.standIns.attachTo(errors.Join(all...))
}
