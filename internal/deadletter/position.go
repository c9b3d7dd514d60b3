package deadletter

import (
	"strings"

	"chsink/internal/decode"
	"chsink/source"
)

// positionMarker stands before the reason of a stored letter that has only its message's position,
// and behind any Mark. It is a stored format, of version 1.
//
// It starts like the reason of a damaged message. So a release that does not know it fails the letter
// again with the same reason, and does not take its empty value for a message or a tombstone.
const positionMarker = decode.Damaged + "[position 1] "

// positionOf returns a message without its key, value and headers.
func positionOf(m *source.Message) source.Message {
	return source.Message{Partition: m.Partition, Offset: m.Offset, Ordinal: m.Ordinal, Timestamp: m.Timestamp}
}

// storedForm returns a letter as the table gets it.
func storedForm(l *decode.Letter) *decode.Letter {
	if !l.PositionOnly {
		return l
	}

	stored := *l
	stored.Message = positionOf(&l.Message)
	mark, reason := cutMark(l.Reason)
	stored.Reason = mark + positionMarker + reason
	return &stored
}

// ReadMarker takes a letter as a server has returned it. If the reason says that the letter has only
// its position, it removes that marker and sets PositionOnly. Table.Read does this by itself.
func ReadMarker(l *decode.Letter) {
	mark, rest := cutMark(l.Reason)
	reason, isMarked := strings.CutPrefix(rest, positionMarker)
	hasMessage := len(l.Key) > 0 || len(l.Value) > 0 || len(l.Headers) > 0
	if isMarked && !hasMessage {
		l.PositionOnly = true
		l.Reason = mark + reason
	}
}
