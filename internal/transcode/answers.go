package transcode

import "chsink/source"

// Question is an event that gives no rows until it is told of earlier values of its key.
type Question struct {
	Message MessageID
	// Key is the JSON of the event's key, and OtherKey that of the other half if it changes the key.
	Key, OtherKey string
	// Fields are those that the event lacks. They are nil for the delete of a key that changes, whose values the new key may lack.
	Fields []string
	// Takers says for each table whether it gets the row. It is nil if that depends on those fields.
	Takers []bool
}

// questionBytes is about the memory of a Question beside its keys.
const questionBytes = 200

// Answer says where the values are that an event lacks. It is immutable.
type Answer struct {
	Earlier
	// IsSuperseded says that the values are gone, and are not needed, as the tables have a later version of the row.
	IsSuperseded bool
	// Failure says why they are not known.
	Failure error
}

// Earlier has the values of a key at some time. Its JSON is part of a stored format.
type Earlier struct {
	// Donors are events, the latest first. A field has the value of the first that does not lack it.
	Donors []Donor `json:"donors"`
	// Stored has the fields that they all lack.
	Stored []StoredValue `json:"stored"`
}

// Size is about the memory that the values take.
func (e *Earlier) Size() (size int) {
	for _, donor := range e.Donors {
		size += len(donor.Value)
	}
	for _, value := range e.Stored {
		size += len(value.Value)
	}
	return size
}

// Donor is an earlier event.
type Donor struct {
	Value   []byte          `json:"value"`
	Headers []source.Header `json:"headers"`
	// Lacks names the fields in which it has a placeholder.
	Lacks []string `json:"lacks"`
}

// StoredValue is what one column of a table's row holds.
type StoredValue struct {
	Table  string `json:"table"`
	Column string `json:"column"`
	// Origin is the path from which the column is filled.
	Origin string `json:"origin"`
	// Value is nil for NULL. Otherwise it is the column's bytes if IsText, and else JSON.
	Value  []byte `json:"value"`
	IsText bool   `json:"is_text"`
}

// Answers has an entry for each message that has been answered.
type Answers map[MessageID]*Answer

// Expect has the decoder use these answers, and put a Question into the content for an event that has none.
// Without this call such an event is a dead letter.
func (d *Decoder) Expect(answers Answers) {
	if stream := d.dispatcher.stream; stream != nil {
		stream.carried.answers, stream.carried.mayAsk = answers, true
	}
}

// noteQuestion takes the question of the message that has just been read, and reports whether it had one.
// Until it is answered, the message counts as one row of its own size.
func (d *Decoder) noteQuestion(m *source.Message, content *Content) bool {
	stream := d.dispatcher.stream
	if stream == nil || stream.carried.question == nil {
		return false
	}

	question := *stream.carried.question
	content.Questions = append(content.Questions, question)
	content.Tally.Rows++
	content.undecoded += len(m.Value) + len(question.Key) + questionBytes
	return true
}
