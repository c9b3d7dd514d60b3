package cluster

import (
	"context"
	"time"
)

// Members describes one shard: its weight, and the address of each of its replicas.
type Members struct {
	Weight    int
	Addresses []string
}

// Clock is one server's own view of time. Two servers' clocks need not agree.
type Clock struct {
	// Now is the server's time, and Read this process's time when the answer came.
	Now, Read time.Time
	// Started is when the server's process began, by its own clock and up to a second late.
	// Behind a Distributed table it is the latest start of any server that stores the rows.
	Started time.Time
}

// Identity tells the servers that may answer at one address apart, and a server from itself
// after an upgrade.
type Identity struct {
	// Name is made of the server's host name, port and UUID.
	Name    string
	Version Version
}

// Lead is how far the server's clock is ahead of this process's.
func (c Clock) Lead() time.Duration { return c.Now.Sub(c.Read) }

// DefaultInsertTimeout is how long a server gives an insert from its opening, unless the mapping
// has an insert_timeout. That time bounds how late a frozen instance can still write.
const DefaultInsertTimeout = 60 * time.Second

// OpenInsert is an insert whose deadline is running, and whose table is known to match its plan.
// Exactly one of Send and Abandon must be called.
type OpenInsert interface {
	// Time is the server's time when the insert was opened. It is later than any reading of
	// that server's Clock.Started, unless the server has restarted since.
	Time() time.Time
	// Timeout is how long the server gives the insert from its opening. The user's profile can
	// make that less than was asked for.
	Timeout() time.Duration
	// Server is who has answered at the insert's address.
	Server() Identity
	// Send sends the rows, and reports whether the server had already seen some of them under
	// the same token. After an error any part of them may have been written.
	Send(ctx context.Context) (duplicate bool, err error)
	// WasDelayed reports, after Send, whether the server has held the insert back because it has
	// too many parts. Only the native protocol tells.
	WasDelayed() bool
	// Abandon ends the insert without rows.
	Abandon(ctx context.Context)
}
