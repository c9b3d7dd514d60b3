package pipeline

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

// roster is a source with one answer about the members of its group.
type roster struct {
	source.Source
	members []string
	err     error
}

func (r roster) ForeignMembers(ctx context.Context) ([]string, error) {
	if _, isLimited := ctx.Deadline(); !isLimited {
		return nil, errors.New("a broker that hangs would hold the check up for ever")
	}
	return r.members, r.err
}

func TestCheckWarnsOfForeignMembersAndPasses(t *testing.T) {
	f := newFixture(t)
	f.db.Query("CREATE TABLE t (id UInt64) ENGINE = MergeTree ORDER BY id")
	check := func(answer roster, wanted ...string) {
		t.Helper()
		answer.Source = &scriptedSource{}
		f.options.Drivers = []source.Driver{{Type: "kafka", Open: func(source.Config) (source.Source, error) { return answer, nil }}}
		p, err := f.load("mappings: [{topic: orders, table: t, group: g}]")
		testenv.Check(t, err)

		var out strings.Builder
		err = p.Check(t.Context(), &out)
		for _, want := range wanted {
			if err != nil || !strings.Contains(out.String(), want) {
				t.Errorf("want %q, got %v and:\n%s", want, err, &out)
			}
		}
	}

	check(roster{}, "ok       group g: has no members of another program", "No problems found.")
	check(roster{members: []string{"connect-1", "connect-2"}},
		"WARNING  group g still has members of another program: connect-1, connect-2; stop that consumer", "\n1 warning(s)")
	check(roster{err: errAway}, "unverified group g: cannot tell", errAway.Error())
}

func TestCheckNamesTheMemoryThatManyGroupsNeed(t *testing.T) {
	f := newFixture(t)
	f.db.Query("CREATE TABLE t (id UInt64) ENGINE = MergeTree ORDER BY id")
	f.options.Drivers = []source.Driver{{Type: "kafka", Open: func(source.Config) (source.Source, error) { return &scriptedSource{}, nil }}}
	text := "memory_limit: 64MiB\nmappings:\n"
	for i := range 9 {
		text += fmt.Sprintf("  - {name: m%d, group: g%[1]d, topic: orders, table: t}\n", i)
	}
	p, err := f.load(text)
	testenv.Check(t, err)

	var out strings.Builder
	err = p.Check(t.Context(), &out)
	if err != nil || !strings.Contains(out.String(), "WARNING  9 consumer groups need a memory_limit of 66MiB") {
		t.Errorf("got %v and:\n%s", err, &out)
	}
}
