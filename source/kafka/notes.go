package kafka

import "strings"

// Beside intents, this source leaves two kinds of notes in commit metadata. Neither reads as an
// intent, so a release that does not know them takes only the offset.
//
// A reset note, version 1, is "chsink-reset:1:" and then a resetCause. It stands beside an offset
// that has replaced one that was gone, until the receiver has agreed to read on from there. So the
// partition's next owner asks again.
//
// A trial note is "chsink-trial." again and again, cut to the length of an intent. It is read back
// at once, and means nothing after that.
const (
	resetPrefix = "chsink-reset:1:"
	trialText   = "chsink-trial."
)

// resetCause is why the group's offset for a partition is gone.
type resetCause string

const (
	offsetExpired  resetCause = "expired"
	topicRecreated resetCause = "recreated"
)

// note is the commit metadata for the cause, which is empty if there is none.
func (c resetCause) note() string {
	if c == "" {
		return ""
	}
	return resetPrefix + string(c)
}

// explainReset returns what a reset note says, or nothing for other metadata.
func explainReset(metadata string) string {
	switch metadata {
	case offsetExpired.note():
		return "the group's offset has expired or has been deleted"
	case topicRecreated.note():
		return "the topic was deleted and created again"
	}
	return ""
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
