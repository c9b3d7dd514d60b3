package source

// Partition names one ordered log.
type Partition struct {
	Topic string
	// TopicID tells a topic from an earlier one of the same name. It is empty if
	// the broker has no such id.
	TopicID string
	Name    string
}

// Position is a place between two messages of a partition. Its source issues
// it; it grows along an assignment, and need not count messages.
type Position int64

// Gone stands for a position that the group has had, and that nobody knows any more.
const Gone Position = -1

// Assignment is one period of owning a partition. Its identity is its address:
// a partition that comes back is a new Assignment.
type Assignment struct {
	Partition *Partition
	// Start is the group's position when the assignment began.
	Start Position
	// Intent is the text that was stored with that position.
	Intent string
	// IntentStore names the place of its intents, if a Recorder has several for one topic.
	// No batch with an intent has assignments of two.
	IntentStore string
	// Reset, unless empty, says why the group's position is gone and Start has taken its place.
	// Before the first chunk, the source then calls Lost, from Gone to Start.
	Reset string
}

// Mark is a position under an assignment.
type Mark struct {
	Assignment *Assignment
	Position   Position
}

// Lag says how far an assignment's confirmed position is behind.
type Lag struct {
	Assignment *Assignment
	Confirmed  Position
	Messages   int64
	// Unknown says that the partition's end has not been learnt yet, or not lately, as when its
	// broker does not answer. Messages is then the last known figure, which may be too low.
	Unknown bool
}

// Message is one message. Its bytes are valid until its chunk is released.
type Message struct {
	Partition *Partition
	Offset    int64
	// Ordinal is the place in its fetch, where messages share an Offset.
	Ordinal uint32
	// Timestamp is in milliseconds since 1970; negative if there is none.
	Timestamp int64
	Key       []byte
	// Value is nil for a tombstone.
	Value   []byte
	Headers []Header
	// Damage says why Value is not the whole message as it was sent. Such a
	// message becomes a dead letter.
	Damage error
}

// Header is a named value that travels with a message.
type Header struct {
	Name, Value []byte
}

// Chunk is a run of consecutive messages of one partition. It may have none,
// and then only moves the position past transaction markers or filtered messages.
type Chunk struct {
	// Assignment is nil in a chunk that was read again or sampled.
	Assignment *Assignment
	Messages   []Message
	// Start is the position before the chunk, and End the one that confirms it.
	Start, End Position
	// Size is the memory that the chunk holds, in bytes.
	Size int
	// Release gives that memory back. Whoever gets the chunk calls it once.
	Release func()
}
