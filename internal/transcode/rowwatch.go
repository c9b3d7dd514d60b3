package transcode

import (
	"errors"
	"fmt"

	"chsink/internal/format"
)

// measureEvery is how much a rowWatch lets rows be charged before it looks at their real size again.
const measureEvery = 256 << 10

var errNoRoom = errors.New("the rows have outgrown the room of their run")

// rowWatch sees rows grow while a message is split. Each element's row has its parents' values, so
// those of a small message can take any amount of memory. It belongs to one Decoder.
type rowWatch struct {
	tables []*format.Row
	// mostOfMessage is what one message may be charged in all tables together, or 0 if each table's own limit is enough.
	mostOfMessage int
	ofMessage     int

	// room is the memory that the rows of the run may take. measured is what they took at the last
	// look, and unmeasured what they have been charged since.
	room, measured, unmeasured int
	// largest is the most that has ever been measured, also of rows that were taken back.
	largest int
}

// beginRun takes 0 for a run that has all the room that it needs.
func (w *rowWatch) beginRun(room int) {
	w.room, w.measured, w.unmeasured = room, 0, 0
}

// add takes in what one row has been charged.
func (w *rowWatch) add(spent int) error {
	w.ofMessage += spent
	if w.mostOfMessage > 0 && w.ofMessage > w.mostOfMessage {
		return fmt.Errorf("the message's rows would take more than the limit of %d bytes, "+
			"as each has the attributes of its resource; have the sender make smaller batches, or set max_message_bytes to half of what they need", w.mostOfMessage)
	}

	w.unmeasured += spent
	if w.unmeasured < measureEvery {
		return nil
	}
	w.measure()
	if w.isFull() {
		return errNoRoom
	}
	return nil
}

func (w *rowWatch) isFull() bool { return w.room > 0 && w.measured > w.room }

// forgetMessage follows a rollback. The next row measures again if the last look had some of the message.
func (w *rowWatch) forgetMessage() {
	if w.ofMessage > w.unmeasured {
		w.measured, w.unmeasured = 0, measureEvery
	}
}

func (w *rowWatch) measure() {
	w.measured, w.unmeasured = 0, 0
	for _, row := range w.tables {
		w.measured += row.Size()
	}
	w.largest = max(w.largest, w.measured)
}
