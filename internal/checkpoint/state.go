package checkpoint

import (
	"encoding/json"
	"fmt"
	"slices"

	"chsink/source"
)

// formatVersion is that of a stored checkpoint. It outlives releases: a change needs a new
// version, and this one must still open.
const formatVersion = 1

// State is one group's checkpoint of some partitions of a topic.
type State struct {
	// TopicID tells the topic that the positions belong to from a later one of its name. It may be empty.
	TopicID string `json:"topic_id,omitempty"`
	// Entries are in the order in which they are shared out.
	Entries []*Entry `json:"-"`

	// The rest is used only where a Member shares the partitions out.

	// Layout names the set of partitions that Entries has.
	Layout string `json:"layout,omitempty"`
	// Retired has the partitions of earlier layouts, the latest first.
	Retired []Retired `json:"retired,omitempty"`
	// Members are in the order of their ids, and Turn is the place of the one that gets the first partition.
	Members []Presence `json:"members,omitempty"`
	Turn    int        `json:"turn,omitempty"`
}

// Entry is the group's place in one partition.
type Entry struct {
	Partition string `json:"name"`
	// Owner is the only instance whose writes are taken. It is empty if there is none.
	Owner string `json:"owner,omitempty"`
	// Position is source.Gone until one is stored. Furthest is the greatest that it has ever been.
	Position source.Position `json:"position"`
	Furthest source.Position `json:"furthest"`
	Intent   string          `json:"-"`
	// Note is the source's own, and is stored with the position.
	Note string `json:"note,omitempty"`
	// Reset, unless empty, says why Position only stands in for the group's. The next write erases it.
	Reset string `json:"reset,omitempty"`
}

// Retired is where the group stood in a partition that it no longer reads.
type Retired struct {
	Partition string          `json:"name"`
	Position  source.Position `json:"position"`
}

// Presence is one member's sign of life.
type Presence struct {
	ID string `json:"id"`
	// Beat changes several times in each timeout, for as long as the member runs.
	Beat          int64 `json:"beat"`
	TimeoutMillis int64 `json:"timeout_ms"`
	// Layout is the one that the member is configured for.
	Layout string `json:"layout"`
}

// Find returns a partition's entry, or nil.
func (s *State) Find(partition string) *Entry {
	at := slices.IndexFunc(s.Entries, func(e *Entry) bool { return e.Partition == partition })
	if at < 0 {
		return nil
	}
	return s.Entries[at]
}

// MoveTo stores a position, and erases all that belonged to the last one.
func (e *Entry) MoveTo(position source.Position) {
	*e = Entry{Partition: e.Partition, Owner: e.Owner, Position: position, Furthest: max(e.Furthest, position)}
}

// document is the stored form, in JSON. The partitions of a batch share one copy of its intent.
type document struct {
	Version int `json:"version"`
	State
	Partitions []storedEntry `json:"partitions"`
	Intents    []string      `json:"intents,omitempty"`
}

type storedEntry struct {
	Entry
	// IntentNumber counts the document's intents from 1.
	IntentNumber int `json:"intent,omitempty"`
}

func (s *State) encode() []byte {
	d := document{Version: formatVersion, State: *s}
	for _, entry := range s.Entries {
		if entry.Intent != "" && !slices.Contains(d.Intents, entry.Intent) {
			d.Intents = append(d.Intents, entry.Intent)
		}
		d.Partitions = append(d.Partitions, storedEntry{*entry, slices.Index(d.Intents, entry.Intent) + 1})
	}
	text, _ := json.Marshal(d) // plain values cannot fail
	return text
}

// Parse reads the stored form. A register that has no value gives the empty state.
func Parse(text []byte) (*State, error) {
	if len(text) == 0 {
		return &State{}, nil
	}
	var d document
	if err := unmarshalVersioned(text, &d); err != nil {
		return nil, err
	}

	for _, stored := range d.Partitions {
		if stored.IntentNumber < 0 || stored.IntentNumber > len(d.Intents) {
			return nil, fmt.Errorf("the checkpoint is damaged: it lacks the intent of partition %.100q", stored.Partition)
		}
		if stored.IntentNumber > 0 {
			stored.Intent = d.Intents[stored.IntentNumber-1]
		}
		d.Entries = append(d.Entries, &stored.Entry)
	}
	return &d.State, nil
}

// unmarshalVersioned looks at the version first, as another may give a field another type.
func unmarshalVersioned[Stored document | envelope](text []byte, into *Stored) error {
	var head struct {
		Version int `json:"version"`
	}
	err := json.Unmarshal(text, &head)
	if err == nil && head.Version != formatVersion {
		return fmt.Errorf("the checkpoint has format version %d, and this release reads version %d; run the release that wrote it", head.Version, formatVersion)
	}
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return fmt.Errorf("the checkpoint is damaged: %w", err)
	}
	return nil
}
