package deliver

import (
	"testing"
	"testing/synctest"
	"time"
)

const mostRows = 200_000

// server takes a fixed time for each insert, and more for each row.
type server struct{ overhead, perRow, timeout time.Duration }

// drain sends so many batches that are as large as the pace allows. It returns the size of the
// last, and the longest time that one took.
func (s server) drain(pace *Pace, batches int) (rows int, longest time.Duration) {
	for range batches {
		rows = min(pace.rowsFor(0), mostRows)
		longest = max(longest, s.insert(pace, rows))
	}
	return rows, longest
}

func (s server) insert(pace *Pace, rows int) time.Duration {
	took := min(s.overhead+time.Duration(rows)*s.perRow, s.timeout)
	time.Sleep(took)
	pace.note(0, timedInsert{rows: rows, took: took, allowed: s.timeout})
	return took
}

func TestBatchesGrowAsFarAsEndsInGoodTime(t *testing.T) {
	for name, c := range map[string]struct {
		server
		batches     int
		least, most int
	}{
		"quick":            {server{time.Millisecond, time.Microsecond, time.Minute}, 2, mostRows, mostRows},
		"far":              {server{250 * time.Millisecond, time.Microsecond, time.Minute}, 3, mostRows, mostRows},
		"slow view":        {server{time.Millisecond, 700 * time.Microsecond, time.Minute}, 20, 10_000, 11_000},
		"very slow view":   {server{time.Millisecond, 20 * time.Millisecond, time.Minute}, 20, 350, 400},
		"short timeout":    {server{time.Millisecond, 700 * time.Microsecond, 4 * time.Second}, 20, 600, 750},
		"overhead of 5 s":  {server{5 * time.Second, time.Microsecond, time.Minute}, 10, mostRows, mostRows},
		"overhead of 8 s":  {server{8 * time.Second, time.Microsecond, time.Minute}, 15, mostRows, mostRows},
		"overhead of 20 s": {server{20 * time.Second, time.Microsecond, time.Minute}, 28, mostRows, mostRows},
	} {
		synctest.Test(t, func(t *testing.T) {
			rows, longest := c.drain(NewPace(time.Second), c.batches)
			if rows < c.least || rows > c.most || longest > c.timeout/2 {
				t.Errorf("%s: the batches reach %d rows, and one took %v", name, rows, longest)
			}
		})
	}
}

func TestPaceIsProvenAnewAfterALull(t *testing.T) {
	quick := server{time.Millisecond, time.Microsecond, time.Minute}
	slow := server{time.Millisecond, 700 * time.Microsecond, time.Minute}
	for name, lull := range map[string]func(*Pace){
		"an outage": func(*Pace) { time.Sleep(2 * time.Minute) },
		"thin traffic": func(pace *Pace) {
			for range 120 {
				slow.insert(pace, 10)
				time.Sleep(time.Second)
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			pace := NewPace(time.Second)
			quick.drain(pace, 5)
			lull(pace) // in which a view is added
			if _, longest := slow.drain(pace, 5); longest > 10*time.Second {
				t.Errorf("after %s, an insert took %v", name, longest)
			}
		})
	}
}

func TestThinBatchesDoNotShrinkThoseOfABusyTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far, pace := server{250 * time.Millisecond, time.Microsecond, time.Minute}, NewPace(time.Second)
		far.drain(pace, 3)
		for range 200 {
			far.insert(pace, 1)
			if rows, _ := far.drain(pace, 1); rows != mostRows {
				t.Fatalf("a batch has %d rows", rows)
			}
		}
	})
}

func TestBatchAfterATimeoutIsSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace := NewPace(time.Second)
		server{time.Millisecond, time.Microsecond, time.Minute}.drain(pace, 5)
		server{time.Millisecond, time.Millisecond, time.Minute}.drain(pace, 1)
		if rows := pace.rowsFor(0); rows != FirstRows {
			t.Errorf("the next batch has %d rows", rows)
		}
	})
}

func TestOnlyAServerThatIsFarAndWellGetsSeveralBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d Distance
		expect := func(when string, after trip, want bool) {
			t.Helper()
			for range agreeingBatches {
				d.noteTrip(after)
			}
			if d.IsFar() != want {
				t.Errorf("%s: far is %t", when, !want)
			}
		}
		far := trip{waited: 500 * time.Millisecond, worked: 400 * time.Millisecond}

		expect("near", trip{waited: 5 * time.Millisecond, worked: 5 * time.Millisecond}, false)
		expect("near and slow", trip{waited: 50 * time.Millisecond, worked: time.Second}, false)
		expect("far", far, true)
		expect("far and slow", trip{waited: 500 * time.Millisecond, worked: 2 * time.Second}, false)
		expect("far again", far, true)

		d.noteTrouble()
		expect("just after trouble", far, false)
		time.Sleep(restAfterTrouble + time.Second)
		expect("long after trouble", far, true)
	})
}

// A batch is cut between contents, so it takes a pace of 1,999 rows for one of 1,000.
func TestBatchesOfWholeContentsGrowWhenTheOverheadTakesMostOfTheGoal(t *testing.T) {
	const contentRows = 1000
	for _, lanes := range []int{1, 4} {
		synctest.Test(t, func(t *testing.T) {
			far, pace := server{150 * time.Millisecond, time.Microsecond, 600 * time.Millisecond}, NewPace(time.Second)
			var underWay []int
			inserts := 0
			for left := 50_000; left > 0; inserts++ {
				for len(underWay) < min(lanes, inserts+1) {
					rows := pace.rowsFor(0)
					if rows > contentRows {
						rows -= rows % contentRows
					}
					underWay = append(underWay, rows)
				}
				if took := far.insert(pace, underWay[0]); took > far.timeout/2 {
					t.Errorf("%d rows took %v", underWay[0], took)
				}
				left -= underWay[0]
				underWay = underWay[1:]
			}
			t.Logf("%d lanes took %d inserts", lanes, inserts)
			if inserts > 25 {
				t.Error("want at most 25")
			}
		})
	}
}
