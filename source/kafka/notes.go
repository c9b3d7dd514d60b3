package kafka

import (
	"strconv"
	"strings"
)

// Beside intents, this source leaves two kinds of notes in commit metadata. Neither reads as an
// intent, so a release that does not know them takes only the offset.
//
// A reset note, version 1, stands until the receiver has agreed to read on, so that the partition's
// next owner asks again. It is "chsink-reset:1:" and then one of these:
//
//   - A resetCause, beside an offset that has replaced one that was gone.
//   - "cut:" and the offset from which the log can be read, beside an offset to which it no longer
//     leads. The log may grow past that offset again, and nothing else would then show the cut.
//
// A trial note is "chsink-trial." again and again, cut to the length of an intent. It is read back
// at once, and means nothing after that.
const (
	resetPrefix = "chsink-reset:1:"
	cutPrefix   = resetPrefix + "cut:"
	trialText   = "chsink-trial."
)

// resetCause is why the group's offset for a partition is gone.
type resetCause string

const (
	offsetExpired  resetCause = "expired"
	offsetMissing  resetCause = "missing"
	topicRecreated resetCause = "recreated"
)

// note is the commit metadata for the cause, which is empty if there is none.
func (c resetCause) note() string {
	if c == "" {
		return ""
	}
	return resetPrefix + string(c)
}

// explainReset returns what the note of a resetCause says, or nothing for other metadata.
func explainReset(metadata string) string {
	switch metadata {
	case offsetExpired.note():
		return "the group's offset has expired or has been deleted"
	case offsetMissing.note():
		return "the group has begun the topic, and has no offset for this partition"
	case topicRecreated.note():
		return "the topic was deleted and created again"
	}
	return ""
}

func cutNote(to int64) string { return cutPrefix + strconv.FormatInt(to, 10) }

// cutIn returns the offset in the note of a cut.
func cutIn(metadata string) (to int64, isCut bool) {
	digits, isCut := strings.CutPrefix(metadata, cutPrefix)
	to, err := strconv.ParseInt(digits, 10, 64)
	return to, isCut && err == nil && to >= 0
}

func trialNote(length int) string {
	return strings.Repeat(trialText, length/len(trialText)+1)[:length]
}

// withoutNotes returns the metadata, or nothing if it is a note.
func withoutNotes(metadata string) string {
	if strings.HasPrefix(metadata, resetPrefix) || metadata == trialNote(len(metadata)) {
		return ""
	}
	return metadata
}
