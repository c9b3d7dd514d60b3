package pipeline

import (
	"slices"
	"testing"

	"chsink/internal/status"
	"chsink/internal/transcode"
)

// confirm takes so many samples, with that many more messages in each.
func confirm(h *history, samples int, messages, lag int64) {
	for range samples {
		h.sample(h.trend.messages+messages, lag, false)
	}
}

func TestRateIsAveragedOverTheLastSamples(t *testing.T) {
	h := &history{}
	expectRate := func(perSample float64) {
		t.Helper()
		if rate, _ := h.rateAndPoints(); rate != perSample/sampleEvery.Seconds() {
			t.Errorf("the rate is %v, want %v a sample", rate, perSample)
		}
	}

	confirm(h, 2, 100, 0)
	expectRate(100)
	confirm(h, 2, 0, 0)
	expectRate(50)
	confirm(h, rateSamples-3, 0, 0)
	expectRate(100 / rateSamples)
	confirm(h, 1, 0, 0)
	expectRate(0)
}

func TestOnlyTheLatestPointsAreKept(t *testing.T) {
	h := &history{}
	for lag := range int64(mostPoints + 10) {
		confirm(h, pointEvery, 0, lag+1)
	}

	_, points := h.rateAndPoints()
	if len(points) != mostPoints || points[0].Lag != 11 || points[mostPoints-1].Lag != mostPoints+10 {
		t.Errorf("the points are %v", points)
	}
}

func TestIdleMappingKeepsNoPoints(t *testing.T) {
	h := &history{}
	expectPoints := func(want int) {
		t.Helper()
		if _, points := h.rateAndPoints(); len(points) != want || want == 0 && points != nil {
			t.Errorf("there are %d points, want %d", len(points), want)
		}
	}

	confirm(h, 3*pointEvery, 0, 0)
	expectPoints(0)
	confirm(h, pointEvery, 0, 1)
	confirm(h, (mostPoints-1)*pointEvery, 0, 0)
	expectPoints(mostPoints)
	confirm(h, pointEvery, 0, 0)
	expectPoints(0)
}

func TestHistoryGoesOnAfterAReload(t *testing.T) {
	before := &history{}
	confirm(before, pointEvery, 100, 7)
	for offset := range int64(transcode.RecentFailures + 5) {
		before.Rejected([]status.DeadLetter{{Offset: offset}})
	}

	after := &history{}
	after.inheritFrom(before)
	after.sample(100*(pointEvery+1), 8, false)

	rate := 100 / sampleEvery.Seconds()
	if _, points := after.rateAndPoints(); !slices.Equal(points, []status.Point{{Rate: rate, Lag: 7}, {Rate: rate, Lag: 8}}) {
		t.Errorf("the points are %v", points)
	}
	if letters := after.recentLetters(); len(letters) != transcode.RecentFailures || letters[0].Offset != transcode.RecentFailures+4 {
		t.Errorf("the dead letters are %v", letters)
	}
}
