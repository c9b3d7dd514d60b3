package pipeline

import (
	"math"
	"slices"
	"sync"
	"time"

	"chsink/internal/admin"
	"chsink/internal/status"
	"chsink/internal/transcode"
)

const (
	// These count samples: those that the rate is averaged over, and those between two points.
	rateSamples, pointEvery = 10, 5
	mostPoints              = 120
)

// history is a mapping's recent past, for the status and the metrics. Its workers and the
// monitor write it, and any goroutine may read it. No other lock is taken under mu.
type history struct {
	metrics    *admin.Metrics
	metricName string
	// gaps and refusals have locks of their own.
	gaps     gapRecord
	refusals refusalRecord

	mu    sync.Mutex
	trend trend
	// letters has the last few dead letters, the latest last.
	letters []status.DeadLetter
}

func (h *history) Inserted(rows int, took time.Duration) {
	h.metrics.ObserveInsert(h.metricName, rows, took)
}

func (h *history) Rejected(letters []status.DeadLetter) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.letters = append(h.letters, letters...)
	h.letters = slices.Delete(h.letters, 0, max(len(h.letters)-transcode.RecentFailures, 0))
}

// forgetLetters drops the recent dead letters, which have the starts of their messages.
func (h *history) forgetLetters() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.letters = nil
}

// recentLetters returns the latest first, and never nil.
func (h *history) recentLetters() []status.DeadLetter {
	h.mu.Lock()
	defer h.mu.Unlock()
	letters := append([]status.DeadLetter{}, h.letters...)
	slices.Reverse(letters)
	return letters
}

// sample takes the messages that have been confirmed so far, and the lag.
func (h *history) sample(messages, lag int64, lagUnknown bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.trend.add(messages, status.Point{Lag: lag, LagUnknown: lagUnknown})
}

func (h *history) rateAndPoints() (float64, []status.Point) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.trend.rate, slices.Clone(h.trend.points)
}

// inheritFrom must come before anyone else uses h.
func (h *history) inheritFrom(before *history) {
	h.gaps.inheritFrom(&before.gaps)

	before.mu.Lock()
	defer before.mu.Unlock()
	h.trend = before.trend
	h.trend.points = slices.Clone(before.trend.points)
	h.letters = slices.Clone(before.letters)
}

// trend is the rate and the lag over time.
type trend struct {
	rate float64
	// points is nil while all of them would be zero, so an idle mapping holds no memory.
	points []status.Point
	// hasBegun is false as long as nothing is known. Every mapping starts so, which is worth no points.
	hasBegun bool

	samples  int
	messages int64
	// recent is a ring with the messages that were confirmed in each of the last samples.
	recent [rateSamples]int64
}

// add takes a point that has no rate yet.
func (t *trend) add(messages int64, point status.Point) {
	t.recent[t.samples%rateSamples] = messages - t.messages
	t.messages = messages
	t.samples++

	var sum int64
	for _, confirmed := range t.recent {
		sum += confirmed
	}
	t.rate = float64(sum) / (float64(min(t.samples, rateSamples)) * sampleEvery.Seconds())

	point.Rate = roundRate(t.rate)
	t.hasBegun = t.hasBegun || point != status.Point{LagUnknown: true}
	if t.hasBegun && t.samples%pointEvery == 1 {
		t.addPoint(point)
	}
}

func (t *trend) addPoint(point status.Point) {
	isBusy := func(p status.Point) bool { return p != status.Point{} }
	if t.points == nil && !isBusy(point) {
		return
	}

	if len(t.points) == mostPoints {
		t.points = slices.Delete(t.points, 0, 1)
	}
	t.points = append(t.points, point)
	if !slices.ContainsFunc(t.points, isBusy) {
		t.points = nil
	}
}

// roundRate keeps one decimal.
func roundRate(rate float64) float64 { return math.Round(rate*10) / 10 }
