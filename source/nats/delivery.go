package nats

import (
	"fmt"
	"strconv"
	"strings"
)

// delivery is what a consumer says of a message, in its reply subject.
type delivery struct {
	landmark
	// attempt counts the message's deliveries, and number all of the consumer's. unread is how many messages are behind it.
	attempt, number, unread int64
}

// deliveryOf reads what the library's Metadata does, at a fraction of the cost. That was a twelfth of all that sink spent.
//
// The subject is $JS.ACK.STREAM.CONSUMER and five numbers. A newer form has two more parts before the stream, and may have one behind the numbers.
func deliveryOf(reply string) (d delivery, err error) {
	const shortForm, longForm = 9, 11
	rest, parts := reply, strings.Count(reply, ".")+1
	if parts != shortForm && parts < longForm {
		return d, fmt.Errorf("%.200q is not the reply subject of a delivery", reply)
	}
	for range parts - longForm {
		rest = rest[:strings.LastIndexByte(rest, '.')]
	}

	for _, number := range [...]*int64{&d.unread, &d.stored, &d.number, &d.sequence, &d.attempt} {
		dot := strings.LastIndexByte(rest, '.')
		if *number, err = strconv.ParseInt(rest[dot+1:], 10, 64); err != nil || *number < 0 {
			return d, fmt.Errorf("%.200q is not the reply subject of a delivery", reply)
		}
		rest = rest[:dot]
	}
	return d, nil
}
