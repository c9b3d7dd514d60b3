package checkpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// Queue is a broker's log, in which all writers' records get one order. Several registers can share one.
//
// A register forgets its value once the offset that the last writer had seen has expired. That repeats nothing
// if the broker's messages and records become readable, and expire, in the one order in which they were stored.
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
	Seen int64 `json:"seen"`
	Base int64 `json:"base"`
	// IsUnsure says that the writer knew of no valid record, and only that none was behind Base.
	IsUnsure bool            `json:"unsure,omitempty"`
	Value    json.RawMessage `json:"checkpoint"`
}

// isAnchor reports whether the queue can be judged from where the writer of the record at an offset had stopped reading.
func (e *envelope) isAnchor(offset, first int64) bool { return first <= e.Seen && e.Seen <= offset }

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
//
// If all such offsets have expired, the reader is unsure: the register is empty to it, and it cannot judge
// a record whose writer may have missed a valid one. It must not guess, as others may have read those
// that have expired. It becomes sure with the first record that is valid in any case, or whose writer was sure.
type QueueRegister struct {
	queue Queue
	name  string

	// isPlaced says that the rest is known.
	isPlaced bool
	// next is the offset to read on at. latest is that of the last valid record before it, and value its value.
	next, latest int64
	value        []byte
	// isUnsure says that latest is only the last offset that may have a valid record. There is no value then.
	isUnsure bool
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
	body, err := json.Marshal(envelope{Version: formatVersion, Name: r.name, Seen: revision, Base: r.latest, IsUnsure: r.isUnsure, Value: value})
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
			if record.Offset == offset && bytes.Equal(record.Body, body) {
				return record.verdict
			}
		}
	}
	r.isPlaced = false
	return fmt.Errorf("the log of intents does not have the record that it has just taken at offset %d", offset)
}

// judgedPage is a Page whose records have their verdicts.
type judgedPage struct {
	Records []judgedRecord
	End     int64
}

type judgedRecord struct {
	Record
	// verdict is nil for a valid record, and else ErrConflict or errUnsure.
	verdict error
}

var errUnsure = errors.New("the records that decide whether this one counts have expired from the log of intents")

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
		if r.isUnsure && !sealed.IsUnsure && sealed.isAnchor(record.Offset, page.First) {
			r.placeAt(sealed)
			return judged, nil
		}
		judged.Records = append(judged.Records, judgedRecord{record, r.judge(record.Offset, sealed)})
		r.next = record.Offset + 1
	}
	r.next = page.Next
	return judged, nil
}

// judge takes in the next record, and returns its verdict.
func (r *QueueRegister) judge(offset int64, sealed *envelope) error {
	switch {
	case sealed.Seen > offset:
		return ErrConflict // its writer had read another log
	case r.latest < sealed.Seen:
		r.latest = offset
		r.value = sealed.Value
		r.isUnsure = false
		return nil
	case r.isUnsure:
		r.latest = offset
		return errUnsure
	default:
		return ErrConflict
	}
}

// place finds where to begin judging: where the last record's writer had stopped reading.
// It looks at ever longer windows, backwards from the end.
func (r *QueueRegister) place(ctx context.Context) error {
	end, err := r.queue.End(ctx)
	if err != nil {
		return err
	}

	found := search{last: -1}
	for stop, window := end, int64(firstWindow); ; window *= 4 {
		start := max(stop-window, 0)
		switch err := found.scan(ctx, r.queue, start, stop); {
		case err != nil:
			return err
		case found.anchor != nil:
			r.placeAt(found.anchor)
			return nil
		case start <= found.first:
			// Any record may have been valid, whether it has expired or not.
			last := max(found.last, found.first-1)
			r.placeAt(&envelope{Seen: max(end, last+1), Base: last, IsUnsure: true})
			return nil
		}
		stop = start
	}
}

// placeAt goes on from what a record's writer knew.
func (r *QueueRegister) placeAt(anchor *envelope) {
	*r = QueueRegister{queue: r.queue, name: r.name, isPlaced: true, next: anchor.Seen, latest: anchor.Base, isUnsure: anchor.IsUnsure}
}

// search is what place has found so far.
type search struct {
	// anchor is the last record from which the queue can be judged, or nil.
	anchor *envelope
	// first is the queue's first offset, and last that of the register's last record, or -1.
	first, last int64
}

// scan reads one window.
func (s *search) scan(ctx context.Context, queue Queue, start, stop int64) error {
	for next := start; ; {
		page, err := queue.Read(ctx, next, false)
		if err != nil {
			return err
		}
		s.first = page.First
		for _, record := range page.Records {
			sealed, err := openEnvelope(record)
			if err != nil {
				return err
			}
			s.last = max(s.last, record.Offset)
			if sealed.isAnchor(record.Offset, page.First) {
				s.anchor = sealed
			}
		}

		next = page.Next
		if next >= min(stop, page.End) {
			return nil
		}
	}
}

func openEnvelope(record Record) (*envelope, error) {
	var sealed envelope
	if err := unmarshalVersioned(record.Body, &sealed); err != nil {
		return nil, fmt.Errorf("offset %d of the log of intents: %w", record.Offset, err)
	}
	if sealed.Base < -1 || sealed.Base >= sealed.Seen || len(sealed.Value) == 0 {
		return nil, fmt.Errorf("offset %d of the log of intents: the checkpoint is damaged: it lacks its value or its place in the log", record.Offset)
	}
	return &sealed, nil
}
