package config

import (
	"bytes"
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"chsink/internal/decode"
	"chsink/source"

	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

// Load reads a file and the SINK_ variables. The drivers are the broker types
// that the program can read.
func Load(file string, drivers []source.Driver) (*Config, error) {
	document, err := ReadFile(file)
	if err != nil {
		return nil, err
	}
	return Parse(document, drivers)
}

// ReadFile reads a configuration without looking at it.
func ReadFile(file string) (Document, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return Document{}, fmt.Errorf("cannot read the configuration: %w", err)
	}
	return Document{Name: file, Folder: filepath.Dir(file), Text: text}, nil
}

// Document is the text of a configuration.
type Document struct {
	// Name stands before the line number in each mistake.
	Name string
	// Folder is where relative paths start. Empty is the working folder.
	Folder string
	Text   []byte
}

// Parse is Load for a configuration that is already in memory.
func Parse(document Document, drivers []source.Driver) (*Config, error) {
	declared, err := newDrivers(drivers)
	if err != nil {
		return nil, err
	}
	strays := findStrays(document.Text)
	root, err := parseYAML(document.Name, document.Text)
	if err != nil {
		return nil, cmp.Or(strays.err(document.Name), err)
	}

	p := newProblems(document, declared)
	t := tree{p}
	root = t.clean(root, reflect.TypeFor[Config](), "")
	if root == nil {
		return nil, p.blame(strays)
	}
	c := &Config{}
	if err := t.decode(root, reflect.ValueOf(c), ""); err != nil {
		return nil, fmt.Errorf("%s: %w", document.Name, err)
	}

	p.complete(c)
	if len(p.found) > 0 {
		return nil, p.blame(strays)
	}

	// A stray that has done no visible harm may be part of a name that is in use.
	c.Warnings = slices.Concat(strays.texts(document.Name), p.pastedWarnings(), p.mistypedVariables(document.Text))
	return c, nil
}

// decode fills the struct that target points to from the cleaned node at path, and from the SINK_ variables.
func (t tree) decode(node *yaml.Node, target reflect.Value, path string) error {
	text, err := yaml.Marshal(node)
	if err != nil {
		return err
	}
	v := viper.New()
	v.SetConfigType("yaml")
	if err := v.ReadConfig(bytes.NewReader(text)); err != nil {
		return err
	}

	t.override(v, target.Type().Elem(), path, "")
	return v.UnmarshalExact(target.Interface(), viper.DecodeHook(fromText))
}

func parseYAML(file string, text []byte) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var document, second yaml.Node
	err := decoder.Decode(&document)
	if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s:1: the file is empty; it needs sources, clickhouse and mappings", file)
	}
	if err == nil {
		err = decoder.Decode(&second)
		if errors.Is(err, io.EOF) || err == nil && second.Content[0].Tag == "!!null" {
			return document.Content[0], nil
		}
	}
	if err == nil {
		return nil, fmt.Errorf("%s:%d: a second YAML document starts here; keep one to a file", file, second.Line)
	}

	if strings.Contains(err.Error(), "UTF-8") { // for which the parser has no line
		line := 1 + slices.IndexFunc(bytes.Split(text, []byte("\n")), func(line []byte) bool { return !utf8.Valid(line) })
		return nil, fmt.Errorf("%s:%d: this line is not UTF-8; save the file in that encoding", file, max(line, 1))
	}

	parts := regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`).FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	cause := parts[2]
	if strings.HasPrefix(cause, "unknown anchor") { // its name may be a password that starts with *
		cause = "a value starts with * but names no anchor"
	}
	return nil, fmt.Errorf("%s:%d: invalid YAML: %s; indent with spaces, and quote values that have ${, *, >, : or #", file, max(line, 1), cause)
}

// override applies the SINK_ variables to a key of v, which holds the part of the file at base.
func (t tree) override(v *viper.Viper, typ reflect.Type, base, key string) {
	if typ.Kind() == reflect.Pointer && !isScalar(typ.Elem()) {
		typ = typ.Elem()
	}
	switch {
	case isOverridable(typ):
		path := joinPath(base, key)
		variable, value := lookUpVariable(path)
		if variable != "" {
			t.keyVariables[variable] = true
		}
		if value == "" {
			return
		}
		t.variables[path] = variable
		if t.converts(value, typ, path) {
			v.Set(key, value)
		}
	case typ.Kind() == reflect.Map:
		for name := range v.GetStringMap(key) {
			t.override(v, typ.Elem(), base, joinPath(key, name))
		}
	case typ.Kind() == reflect.Struct:
		for name, field := range fieldsOf(typ) {
			t.override(v, field.Type, base, joinPath(key, name))
		}
	}
}

// isOverridable reports whether one variable can hold a value of the type.
func isOverridable(typ reflect.Type) bool {
	return isScalar(typ) || typ.Kind() == reflect.Slice && isScalar(typ.Elem())
}

// lookUpVariable returns the variable that overrides a key, such as SINK_HTTP_LISTEN, and its
// value. A key inside a list has none.
func lookUpVariable(path string) (name, value string) {
	if strings.Contains(path, "[") {
		return "", ""
	}
	name = variablePrefix + strings.ToUpper(strings.NewReplacer(".", "_", "-", "_").Replace(path))
	return name, os.Getenv(name)
}

// joinPath names a key inside path, which is empty at the top.
func joinPath(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

// fromText is the decode hook. Every scalar arrives as text, so nothing is
// converted loosely: 1.9 is no integer and 5 is no duration.
func fromText(from, to reflect.Value) (any, error) {
	if from.Kind() != reflect.String {
		return from.Interface(), nil
	}
	return convert(from.String(), to.Type())
}

// converts tries a value while its place is still known; the hook has none.
func (t tree) converts(text string, typ reflect.Type, path string) bool {
	_, err := convert(text, typ)
	if err != nil {
		t.add(path, "%v", err)
	}
	return err == nil
}

func convert(text string, typ reflect.Type) (any, error) {
	target := reflect.New(typ)
	switch value := target.Interface().(type) {
	case encoding.TextUnmarshaler:
		err := value.UnmarshalText([]byte(text))
		return target.Elem().Interface(), err
	case *time.Duration:
		return ParseDuration(text)
	case *decode.Path:
		return strings.Split(text, "."), nil
	case *[]string:
		return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' }), nil
	case *[]int:
		return nil, errors.New("must be a list of numbers, like [1, 2]")
	case **int, **string:
		return convert(text, typ.Elem())
	case *int:
		n, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
		if err != nil || n < 0 {
			return nil, fmt.Errorf("%q is not a whole number of zero or more", text)
		}
		return n, nil
	case *bool:
		if !strings.EqualFold(text, "true") && !strings.EqualFold(text, "false") {
			return nil, fmt.Errorf("%q is not true or false", text)
		}
		return strings.EqualFold(text, "true"), nil
	}
	return text, nil
}
