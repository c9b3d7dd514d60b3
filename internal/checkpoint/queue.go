package checkpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// Queue is a broker's log, in which all writers' records get one order. Several registers can share one.
type Queue interface {
	// End is the offset behind the last record that can be read.
	End(ctx context.Context) (int64, error)
	// Read returns the next few of this register's records, from an offset on. With wait, it may
	// wait a moment for one. From an offset that has expired it returns none, and goes to the page's First.
	Read(ctx context.Context, from int64, wait bool) (Page, error)
	// Append adds a record once, without retries, and returns its offset when it is durable.
	Append(ctx context.Context, body []byte) (int64, error)
}

// Page is a run of a queue. Next is the offset behind it, and First and End are those of the whole queue.
type Page struct {
	Records          []Record
	Next, First, End int64
}

// Record is one of a queue's messages.
type Record struct {
	Offset int64
	Body   []byte
}

// ErrOtherLog is a Queue's error when its server may have restarted or been replaced since the last
// call, and so may have lost records that were read.
var ErrOtherLog = errors.New("the connection to the log of intents has been made anew")

// envelope is the stored form of a record, in JSON. It has the version of the checkpoint inside it.
type envelope struct {
	Version int `json:"version"`
	// Name is only for people.
	Name string `json:"name"`
	// Seen is the offset up to which the writer had read, and Base that of the last valid record before it.
	Seen  int64           `json:"seen"`
	Base  int64           `json:"base"`
	Value json.RawMessage `json:"checkpoint"`
}

// firstWindow is how far back from the end the search for the last record begins.
const firstWindow = 16

// QueueRegister builds compare-and-set on a queue.
//
// A record is valid if its writer had seen the last valid record before it, and the register's value
// is that of the last valid record. So of two writers that have read the same, the first to append
// wins, and the other finds that out by reading on up to its own record.
//
// A new reader need not judge the whole queue. Any record, valid or not, names the last valid one
// before the offset that its writer had seen, and the reader goes on from there.
type QueueRegister struct {
	queue Queue
	name  string

	// isPlaced says that the rest is known.
	isPlaced bool
	// next is the offset to read on at. latest is that of the last valid record before it, and value its value.
	next, latest int64
	value        []byte
}

// NewQueueRegister takes a name to write into each record.
func NewQueueRegister(queue Queue, name string) *QueueRegister {
	return &QueueRegister{queue: queue, name: name}
}

// Load reads to the end of the queue.
func (r *QueueRegister) Load(ctx context.Context) (Snapshot, error) {
	err := r.catchUp(ctx)
	if errors.Is(err, ErrOtherLog) {
		err = r.catchUp(ctx)
	}
	return Snapshot{Value: r.value, Revision: r.next}, err
}

func (r *QueueRegister) catchUp(ctx context.Context) error {
	if !r.isPlaced {
		if err := r.place(ctx); err != nil {
			return err
		}
	}
	for {
		page, err := r.advance(ctx, false)
		if err != nil || r.next >= page.End {
			return err
		}
	}
}

// Swap appends a record, and reads on until it knows whether that is valid.
func (r *QueueRegister) Swap(ctx context.Context, revision int64, value []byte) error {
	body, err := json.Marshal(envelope{Version: formatVersion, Name: r.name, Seen: revision, Base: r.latest, Value: value})
	if err != nil {
		return err
	}
	offset, err := r.queue.Append(ctx, body)
	if err != nil {
		r.isPlaced = r.isPlaced && !errors.Is(err, ErrOtherLog)
		return err
	}

	for r.next <= offset {
		page, err := r.advance(ctx, true)
		if err != nil {
			return err
		}
		for _, record := range page.Records {
			if record.Offset != offset || !bytes.Equal(record.Body, body) {
				continue
			}
			if !record.isValid {
				return ErrConflict
			}
			return nil
		}
	}
	r.isPlaced = false
	return fmt.Errorf("the log of intents does not have the record that it has just taken at offset %d", offset)
}

// judgedPage is a Page whose records are known to be valid or not.
type judgedPage struct {
	Records []judgedRecord
	End     int64
}

type judgedRecord struct {
	Record
	isValid bool
}

// advance reads and judges the next page.
func (r *QueueRegister) advance(ctx context.Context, wait bool) (judgedPage, error) {
	page, err := r.queue.Read(ctx, r.next, wait)
	if err == nil && (r.next < page.First || r.next > page.End) {
		err = fmt.Errorf("%w, or offset %d has gone from it", ErrOtherLog, r.next)
	}
	if err != nil {
		r.isPlaced = r.isPlaced && !errors.Is(err, ErrOtherLog)
		return judgedPage{}, err
	}

	judged := judgedPage{End: page.End}
	for _, record := range page.Records {
		sealed, err := openEnvelope(record)
		if err != nil {
			return judgedPage{}, err
		}
		isValid := r.latest < sealed.Seen && sealed.Seen <= record.Offset
		if isValid {
			r.latest = record.Offset
			r.value = sealed.Value
		}
		r.next = record.Offset + 1
		judged.Records = append(judged.Records, judgedRecord{record, isValid})
	}
	r.next = page.Next
	return judged, nil
}

// place finds where to begin judging: where the last record's writer had stopped reading.
// It looks at ever longer windows, backwards from the end.
func (r *QueueRegister) place(ctx context.Context) error {
	end, err := r.queue.End(ctx)
	if err != nil {
		return err
	}

	for stop, window := end, int64(firstWindow); ; window *= 4 {
		start := max(stop-window, 0)
		anchor, first, err := r.lastAnchor(ctx, start, stop)
		switch {
		case err != nil:
			return err
		case anchor != nil:
			*r = QueueRegister{queue: r.queue, name: r.name, isPlaced: true, next: anchor.Seen, latest: anchor.Base}
			return nil
		case start <= first:
			// Any of the expired records may have been valid.
			*r = QueueRegister{queue: r.queue, name: r.name, isPlaced: true, next: max(end, first), latest: first - 1}
			return nil
		}
		stop = start
	}
}

// lastAnchor returns the last record of a window from which the queue can be judged, or nil, and the queue's first offset.
func (r *QueueRegister) lastAnchor(ctx context.Context, start, stop int64) (anchor *envelope, first int64, err error) {
	for next := start; ; {
		page, err := r.queue.Read(ctx, next, false)
		if err != nil {
			return nil, 0, err
		}
		for _, record := range page.Records {
			sealed, err := openEnvelope(record)
			if err != nil {
				return nil, 0, err
			}
			if page.First <= sealed.Seen && sealed.Seen <= record.Offset {
				anchor = sealed
			}
		}

		next = page.Next
		if next >= min(stop, page.End) {
			return anchor, page.First, nil
		}
	}
}

func openEnvelope(record Record) (*envelope, error) {
	var sealed envelope
	if err := unmarshalVersioned(record.Body, &sealed); err != nil {
		return nil, fmt.Errorf("offset %d of the log of intents: %w", record.Offset, err)
	}
	return &sealed, nil
}
