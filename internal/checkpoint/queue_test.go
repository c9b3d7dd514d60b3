package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
)

var errNoAnswer = errors.New("no answer")

// memoryQueue holds one register's records. A nil body is another register's.
type memoryQueue struct {
	bodies [][]byte
	first  int64
	// meanwhile, unless nil, runs before each call.
	meanwhile func()
	// holdsBack has each append go unanswered, and wait among the stragglers.
	holdsBack  bool
	stragglers [][]byte
	// appended is the offset that the last Append gave.
	appended int64
}

func (q *memoryQueue) End(context.Context) (int64, error) {
	if q.meanwhile != nil {
		q.meanwhile()
	}
	return int64(len(q.bodies)), nil
}

func (q *memoryQueue) Read(ctx context.Context, from int64, _ bool) (Page, error) {
	end, _ := q.End(ctx)
	if from < q.first {
		return Page{Next: q.first, First: q.first, End: end}, nil
	}

	page := Page{Next: min(from+3, end), First: q.first, End: end}
	for offset := from; offset < page.Next; offset++ {
		if body := q.bodies[offset]; body != nil {
			page.Records = append(page.Records, Record{Offset: offset, Body: body})
		}
	}
	return page, nil
}

func (q *memoryQueue) Append(ctx context.Context, body []byte) (int64, error) {
	if q.holdsBack {
		q.stragglers = append(q.stragglers, body)
		return 0, errNoAnswer
	}
	q.appended, _ = q.End(ctx)
	q.bodies = append(q.bodies, body)
	return q.appended, nil
}

// lastValid judges all records before an offset, as a reader would that has never missed one.
func (q *memoryQueue) lastValid(t *testing.T, before int64) (latest int64, valid envelope) {
	latest = -1
	for offset, body := range q.bodies[:before] {
		if body == nil {
			continue
		}
		var sealed envelope
		check(t, json.Unmarshal(body, &sealed))
		if latest < sealed.Seen {
			latest, valid = int64(offset), sealed
		}
	}
	return latest, valid
}

// disturb may let a straggler arrive, add other registers' records, or have records expire.
func (q *memoryQueue) disturb(random *rand.Rand, mayExpire bool) {
	switch draw := random.IntN(20); {
	case draw < 2 && len(q.stragglers) > 0:
		at := random.IntN(len(q.stragglers))
		q.bodies = append(q.bodies, q.stragglers[at])
		q.stragglers = append(q.stragglers[:at], q.stragglers[at+1:]...)
	case draw == 2:
		q.bodies = append(q.bodies, make([][]byte, 1+random.IntN(2)*random.IntN(20))...)
	case draw == 3 && mayExpire:
		q.first = max(q.first, int64(len(q.bodies)-random.IntN(4)))
	}
}

// Readers that have followed the queue and readers that are new must give every record the same verdict.
func TestQueueRegistersAgree(t *testing.T) {
	var wins, conflicts, forgotten int
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		q, mayExpire := &memoryQueue{}, seed%4 != 0
		q.meanwhile = func() { q.disturb(random, mayExpire) }

		// loaded has the revision that each register will swap at its next step.
		registers, loaded := make([]*QueueRegister, 3), map[*QueueRegister]int64{}
		for step := range 60 {
			at := random.IntN(len(registers))
			if registers[at] == nil || random.IntN(6) == 0 {
				registers[at] = NewQueueRegister(q, "test")
			}
			r := registers[at]

			revision, hasLoaded := loaded[r]
			if !hasLoaded {
				snapshot, err := r.Load(t.Context())
				if mayExpire && errors.Is(err, ErrOtherLog) {
					continue
				}
				check(t, err)
				loaded[r] = snapshot.Revision

				_, want := q.lastValid(t, snapshot.Revision)
				mayForget := q.first > 0 && (want.Seen < q.first || string(want.Value) == `"from nothing"`)
				switch {
				case string(snapshot.Value) == string(want.Value):
				case len(snapshot.Value) == 0 && mayForget:
					forgotten++
				default:
					t.Fatalf("seed %d, step %d: loaded %s, want %s", seed, step, snapshot.Value, want.Value)
				}
				continue
			}

			delete(loaded, r)
			value := strconv.Itoa(step)
			if len(r.value) == 0 {
				value = `"from nothing"`
			}
			q.holdsBack = random.IntN(3) == 0
			err := r.Swap(t.Context(), revision, []byte(value))
			if err != nil && !errors.Is(err, ErrConflict) {
				if !mayExpire && !q.holdsBack {
					t.Fatalf("seed %d, step %d: %v", seed, step, err)
				}
				continue
			}

			if latest, _ := q.lastValid(t, q.appended+1); (latest == q.appended) != (err == nil) {
				t.Fatalf("seed %d, step %d: the swap at %d returned %v, but the last valid record is at %d", seed, step, q.appended, err, latest)
			}
			if err == nil {
				wins++
			} else {
				conflicts++
			}
		}
	}
	if min(wins, conflicts, forgotten) == 0 {
		t.Errorf("%d wins, %d conflicts and %d forgotten values leave a case out", wins, conflicts, forgotten)
	}
}
