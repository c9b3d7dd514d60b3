package transcode

import (
	"errors"
	"fmt"

	"chsink/internal/format"
)

// measureEvery is how much a gauge lets rows be charged before it looks at their real size again.
const measureEvery = 256 << 10

var errNoRoom = errors.New("the rows have outgrown the room of their run")

// gauge watches rows grow while a message is split. Each element's row has its parents' values, so
// those of a small message can take any amount of memory. It belongs to one Decoder.
type gauge struct {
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
func (g *gauge) beginRun(room int) {
	g.room, g.measured, g.unmeasured = room, 0, 0
}

// add takes in what one row has been charged.
func (g *gauge) add(spent int) error {
	g.ofMessage += spent
	if g.mostOfMessage > 0 && g.ofMessage > g.mostOfMessage {
		return fmt.Errorf("the message's rows would take more than the limit of %d bytes (an eighth of memory_limit, and at most "+
			"the larger of 64 MiB and four times max_message_bytes); each has the attributes of its resource, so have the sender make smaller batches", g.mostOfMessage)
	}

	g.unmeasured += spent
	if g.unmeasured < measureEvery {
		return nil
	}
	g.measure()
	if g.isFull() {
		return errNoRoom
	}
	return nil
}

func (g *gauge) isFull() bool { return g.room > 0 && g.measured > g.room }

// forgetMessage follows a rollback. The next row measures again if the last look had some of the message.
func (g *gauge) forgetMessage() {
	if g.ofMessage > g.unmeasured {
		g.measured, g.unmeasured = 0, measureEvery
	}
}

func (g *gauge) measure() {
	g.measured, g.unmeasured = 0, 0
	for _, row := range g.tables {
		g.measured += row.Size()
	}
	g.largest = max(g.largest, g.measured)
}
