package e2e_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
)

// fencedBlock is a block of code in a Markdown file.
type fencedBlock struct {
	language, text string
	// line is that of its opening fence.
	line int
}

// splitMarkdown returns a file's fenced blocks, and its other lines.
func splitMarkdown(t *testing.T, file string) (blocks []fencedBlock, prose []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	testenv.Check(t, err)

	var open *fencedBlock
	for i, line := range strings.Split(string(text), "\n") {
		language, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence && open == nil:
			open = &fencedBlock{language: language, line: i + 1}
		case isFence:
			blocks = append(blocks, *open)
			open = nil
		case open != nil:
			open.text += line + "\n"
		default:
			prose = append(prose, line)
		}
	}

	if open != nil {
		t.Fatalf("%s:%d: the block is never closed", file, open.line)
	}
	return blocks, prose
}

// typedCommand is one command of an sh block, with the lines of its here-document.
type typedCommand struct {
	line  string
	input []string
}

// typedCommands splits an sh block. A command is one line, and a here-document ends at EOF.
func typedCommands(script string) (commands []typedCommand) {
	inDocument := false
	for _, line := range strings.Split(strings.TrimSpace(script), "\n") {
		switch {
		case inDocument && line == "EOF":
			inDocument = false
		case inDocument:
			last := &commands[len(commands)-1]
			last.input = append(last.input, line)
		default:
			commands = append(commands, typedCommand{line: line})
			inDocument = strings.HasSuffix(line, "<<'EOF'")
		}
	}
	return commands
}

// exitCode is 0, unless the command has a comment like "# exits 1".
func (c typedCommand) exitCode() int {
	_, digits, _ := strings.Cut(c.line, "# exits ")
	code, _ := strconv.Atoi(digits)
	return code
}

// isShownAs reports whether an output is what a page shows. The amount of white space does not
// count. An ellipsis stands for any part of a line, or on a line of its own for any lines.
func isShownAs(output, shown string) bool {
	var pattern strings.Builder
	for line := range strings.Lines(squeezeSpace(shown)) {
		if line == "…\n" {
			pattern.WriteString(`(.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"))
		}
	}
	return regexp.MustCompile(`\A` + pattern.String() + `\z`).MatchString(squeezeSpace(output))
}

// squeezeSpace drops empty lines, and leaves one space between words.
func squeezeSpace(text string) string {
	var squeezed strings.Builder
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			squeezed.WriteString(strings.Join(words, " ") + "\n")
		}
	}
	return squeezed.String()
}

func TestShownOutputIsComparedWhole(t *testing.T) {
	const output = "ok   3 rows\n\nnote  (a+b)\ndone in 2s\n"
	for shown, want := range map[string]bool{
		"ok 3 rows\nnote (a+b)\ndone in …": true,
		"…\nnote (a+b)\n…":                 true,
		"ok 4 rows\n…":                     false,
		"ok 3 rows\nnote (a+b)":            false,
		"note (a+b)\n…":                    false,
		"ok …\ndone in 2s":                 false,
		"":                                 false,
	} {
		if got := isShownAs(output, shown); got != want {
			t.Errorf("%q: got %v, want %v", shown, got, want)
		}
	}
}
