package transcode

import (
	"errors"

	"chsink/source"
)

// truncate deals with the current event, which says that the source table has been emptied.
func (*changeStream) truncate(*source.Message) error {
	return errors.New("the source table has been truncated, which no row can say")
}
