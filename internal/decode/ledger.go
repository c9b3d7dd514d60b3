package decode

import "fmt"

// maxSampledName bounds the name of an unknown field in a sample.
const maxSampledName = 200

// ledger has what is counted while a message is decoded, by whichever part of the decoder.
type ledger struct {
	tally
	// allowed is how many bytes the rows of one message may take. A short message can stand for many wide defaults.
	allowed int
	// strict says that no type's zero may stand for a missing value.
	strict bool
	// partial points at Rows.Partial. It is nil outside a change stream.
	partial *bool

	// sampling says that the names of the current message's unknown fields are wanted.
	sampling bool
	// sampled has those names, and sampledEnds where each ends.
	sampled     []byte
	sampledEnds []int
}

// tally is the part of a ledger that a failed attempt at a value takes back.
type tally struct {
	// unknown counts the fields that match nothing, and unknownElements those of them in a Tuple or in an array.
	unknown, unknownElements int
	// left is what remains of the allowed bytes.
	left int
}

// allow starts the allowance of a message.
func (l *ledger) allow(maxMessage int) {
	l.allowed = Allowance(maxMessage)
	l.left = l.allowed
}

// Allowance is how many bytes the rows that one message gives a table may take, by max_message_bytes.
func Allowance(maxMessage int) int { return max(4*maxMessage, 64<<20) }

// spend takes bytes from the allowance, and fails if that is used up.
func (l *ledger) spend(size int) error {
	l.left -= size
	if l.left < 0 {
		return l.overspent()
	}
	return nil
}

func (l *ledger) overspent() error {
	return fmt.Errorf("the message's rows would take more than the limit of %d bytes (four times max_message_bytes, at least 64 MiB)", l.allowed)
}

// noteUnknown counts a field whose path is the prefix and its name.
func (l *ledger) noteUnknown(prefix string, name []byte) {
	l.unknown++
	if l.sampling {
		l.sample(prefix, name)
	}
}

func (l *ledger) sample(prefix string, name []byte) {
	const mostNames = 256
	if len(l.sampledEnds) < mostNames && len(prefix)+len(name) <= maxSampledName {
		l.sampled = append(append(l.sampled, prefix...), name...)
		l.sampledEnds = append(l.sampledEnds, len(l.sampled))
	}
}
