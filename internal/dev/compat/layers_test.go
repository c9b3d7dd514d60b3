package compat_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
)

// brokers is the layer of all of those.
const brokers = "source/BROKER"

// layers lists the product's folders from top to bottom. A package imports only from its own
// folder and from later ones. Each that is not listed is a leaf, and imports only other leaves.
func layers() []string {
	return []string{
		"examples", "cmd/sink", "pipeline",
		"internal/inspect", "internal/audit", "internal/admin", "internal/config",
		"internal/flow", "internal/deliver", "internal/mirror", "internal/batch", "internal/schema", "internal/deadletter", "internal/transcode",
		"internal/problem", "internal/store", "writer",
		brokers,
	}
}

func isWithin(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

// brokerOf names the broker to which a package belongs, or is empty. Any folder in source is one, but for those that all share.
func brokerOf(pkg string) string {
	below, isBelow := strings.CutPrefix(pkg, "source/")
	name, _, _ := strings.Cut(below, "/")
	if !isBelow || name == "internal" || name == "sourcetest" {
		return ""
	}
	return name
}

func layerOf(pkg string) int {
	if brokerOf(pkg) != "" {
		pkg = brokers
	}
	if at := slices.IndexFunc(layers(), func(folder string) bool { return isWithin(pkg, folder) }); at >= 0 {
		return at
	}
	return len(layers())
}

// objection says why a package of the product, named by its folder, must not import a path. It is empty if it may.
func objection(pkg, imported string) string {
	if isWithin(imported, "github.com/spf13/viper") && pkg != "internal/config" {
		return "only internal/config knows how the configuration is read"
	}
	target, isOurs := strings.CutPrefix(imported, module+"/")
	isProgram := layerOf(pkg) <= layerOf("cmd/sink")

	switch {
	case !isOurs:
		return ""
	case isWithin(target, "internal/dev"):
		return "that is for development only"
	case layerOf(target) < layerOf(pkg):
		return "imports go only downwards in the list of layers"
	case brokerOf(target) != "" && brokerOf(target) != brokerOf(pkg) && !isProgram:
		return "only a program chooses its brokers"
	}
	return ""
}

// productImports lists the imports of each file, for any platform, that is neither a test nor for development.
func productImports(t *testing.T) map[string][]string {
	imports := map[string][]string{}
	err := fs.WalkDir(os.DirFS(moduleRoot), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (name == "internal/dev" || entry.Name() == "testdata" || strings.HasPrefix(name, ".") && name != "."):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}

		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(moduleRoot, name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imports[name] = append(imports[name], strings.Trim(spec.Path.Value, `"`))
		}
		return nil
	})
	testenv.Check(t, err)
	return imports
}

func TestImportsFollowTheLayers(t *testing.T) {
	seen := map[int]bool{}
	for file, imports := range productImports(t) {
		pkg := path.Dir(file)
		seen[layerOf(pkg)] = true
		for _, imported := range imports {
			if why := objection(pkg, imported); why != "" {
				t.Errorf("%s must not import %s: %s", file, imported, why)
			}
		}
	}

	for at, folder := range layers() {
		if !seen[at] {
			t.Errorf("the layer %s has no code", folder)
		}
	}
}

func TestLayersRefuseWhatTheyAreMeantTo(t *testing.T) {
	for _, c := range [][2]string{
		{"internal/flow", "chsink/internal/admin"},
		{"internal/deliver", "chsink/internal/config"},
		{"internal/decode", "github.com/spf13/viper"},
		{"internal/format/csv", "chsink/internal/transcode"},
		{"cmd/sink", "chsink/internal/dev/testserver"},
		{"pipeline", "chsink/source/kafka"},
		{"pipeline", "chsink/source/new"},
		{"source/new", "chsink/source/kafka"},
		{"source/new", "chsink/writer"},
		{"internal/checkpoint", "chsink/source/new"},
	} {
		if objection(c[0], c[1]) == "" {
			t.Errorf("%s may import %s", c[0], c[1])
		}
	}
}
