package transcode

const (
	// runBytes is about the most memory that the rows of one run of messages should take.
	runBytes = 1 << 20
	// LeastRoom is what any run's rows may take before its decoding is given up or cut short.
	LeastRoom = 4 * runBytes
	// longestRun keeps contents so small that a batch can be cut between them.
	longestRun = 1000
	// assumedRows is how many rows a message is taken to give until one has been seen.
	assumedRows = 16
)

// Yield is what a run of messages has become. It tells what to expect of the next run, as rows can
// take many times the memory of their messages. The zero Yield knows nothing.
type Yield struct {
	messages, inputBytes int
	rows, size           int
}

// YieldOf takes a content, and the size of the messages that it was decoded from.
func YieldOf(content *Content, inputBytes int) Yield {
	y := Yield{messages: content.Tally.Messages, inputBytes: inputBytes, rows: content.Tally.Rows, size: content.Size()}
	if content.HasOutgrown() {
		y.size = 2 * content.outgrown
	}
	return y
}

// IsKnown reports whether any message has been seen.
func (y Yield) IsKnown() bool { return y.messages > 0 }

// RunLength is how many messages to decode at once.
func (y Yield) RunLength(plans *Plans) int {
	perMessage := assumedRows * plans.rowSize()
	if y.IsKnown() {
		perMessage = max(plans.rowSize(), y.size/y.messages)
	}
	return min(max(runBytes/perMessage, 1), longestRun)
}

// MessagesFor is how many messages give about so many rows. It is 1 or more.
func (y Yield) MessagesFor(rows int) int {
	return max(rows*y.messages/max(y.rows, 1), 1)
}

// Expect is about the memory that the rows of so many messages of that size will take.
func (y Yield) Expect(plans *Plans, messages, inputBytes int) int {
	least := messages * plans.rowSize()
	if y.inputBytes == 0 {
		return least
	}
	return max(least, int(float64(inputBytes)*float64(y.size)/float64(y.inputBytes)))
}

// rowSize is the least memory that a row takes in the widest of the tables.
func (p *Plans) rowSize() int {
	size := 1
	for _, plan := range p.Tables {
		size = max(size, plan.RowSize())
	}
	return size
}
