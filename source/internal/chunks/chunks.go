// Package chunks tells a source how long its chunks should be.
package chunks

import (
	"math"

	"chsink/source"
)

// Messages is the most that a topic's next chunk should hold. The receiver is nil for a chunk that is read again.
func Messages(r source.Receiver, topic *source.Topic) int {
	most := math.MaxInt
	if topic.ChunkMessages > 0 {
		most = topic.ChunkMessages
	}
	if sizer, ok := r.(source.ChunkSizer); ok {
		most = min(most, sizer.ChunkMessages(topic.Name))
	}
	return most
}
