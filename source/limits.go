package source

// MessageLimiter is a Subscriber that can read again, or sample, a topic to which it has not
// subscribed. A command does that with the topics of a pattern, and no Topic describes those.
type MessageLimiter interface {
	// AllowMessages raises the MaxMessageBytes of all such topics to at least so many bytes.
	// Any goroutine may call it.
	AllowMessages(bytes int)
}
