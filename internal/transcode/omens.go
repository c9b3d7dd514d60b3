package transcode

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"chsink/internal/datum"
	"chsink/internal/format/debezium"
)

// omens are the warnings of one version of the plans that have been logged. It is safe for concurrent use.
type omens struct {
	lostKey, ownName, unknownOldRow, lateSnapshot sync.Once
}

// lookForOmens warns of what the current event shows about the whole stream. It is for the first event of each run.
func (s *changeStream) lookForOmens(kind debezium.Kind) {
	key, err := s.key()
	if err != nil {
		return
	}

	for i := range s.mirrors {
		mirror := &s.mirrors[i]
		lost := slices.DeleteFunc(key.Names(), mirror.sortsBy)
		if mirror.replaces && len(lost) > 0 {
			s.warn(&s.omens.lostKey, fmt.Sprintf("the events' key has %s, and the sorting key of %s does not, so different rows replace each other; make a table that is ordered by the whole key",
				strings.Join(lost, ", "), mirror.Table.Name))
		}
		if moving := mirror.placing().outside(key); mirror.replaces && len(moving) > 0 && kind == debezium.Update && !s.events.HasBefore() {
			s.warn(&s.omens.unknownOldRow, fmt.Sprintf("an update has no old row, so if it changes %s, the old row stays in %s; sink check has the remedies",
				strings.Join(moving, ", "), mirror.Table.Name))
		}
	}

	if s.transcoder.options.Debezium.VersionsFromSource() && s.events.Source.IsLaterSnapshot() {
		s.warn(&s.omens.lateSnapshot, "under debezium.version: source, this snapshot adds missing rows, and replaces none that was streamed; to mend a table, empty it first")
	}
	s.lookForOwnNames()
}

func (s *changeStream) lookForOwnNames() {
	s.tree.Rewind(datum.Mark{})
	row, err := s.events.AppendRow(s.tree)
	if err != nil {
		return
	}
	for name := range s.tree.Members(row) {
		if s.isOwnField(string(name)) {
			s.warn(&s.omens.ownName, "the source's column "+string(name)+" is not stored, as sink fills a column of that name; choose others with debezium.version_column and deleted_column")
		}
	}
}

func (s *changeStream) warn(once *sync.Once, text string) {
	once.Do(func() { s.transcoder.options.Log.Warn(text) })
}
