package admin

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"chsink/internal/status"
)

// expectMetrics scrapes the metrics of the mappings, and looks for whole lines that must and must not be there.
func expectMetrics(t *testing.T, mappings []status.Mapping, present, absent []string) {
	t.Helper()
	collector := NewMetrics().Collector(func() status.Status { return status.Status{Mappings: mappings} })
	answer := httptest.NewRecorder()
	NewHandler(quoting{}, collector, nil).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))

	for _, line := range present {
		if !strings.Contains(answer.Body.String(), "\n"+line+"\n") {
			t.Errorf("%s is missing", line)
		}
	}
	for _, line := range absent {
		if strings.Contains(answer.Body.String(), "\n"+line+"\n") {
			t.Errorf("%s is there", line)
		}
	}
}

func TestUnknownLagIsNoZeroInTheMetrics(t *testing.T) {
	mappings := []status.Mapping{
		{MetricName: "idle"},
		{MetricName: "unknown", LagUnknown: true},
		{MetricName: Others, LagUnknown: true},
		{MetricName: Others, LagMessages: 7},
	}
	expectMetrics(t, mappings, []string{
		`sink_lag_unknown{mapping="idle"} 0`, `sink_lag_messages{mapping="idle"} 0`, `sink_lag_seconds{mapping="idle"} 0`,
		`sink_lag_unknown{mapping="unknown"} 1`, `sink_rows_total{mapping="unknown"} 0`,
		`sink_lag_unknown{mapping="` + Others + `"} 1`, `sink_lag_messages{mapping="` + Others + `"} 7`,
	}, []string{`sink_lag_messages{mapping="unknown"} 0`, `sink_lag_seconds{mapping="unknown"} 0`})
}

func TestPausedMappingHidesNoStallUnderASharedLabel(t *testing.T) {
	mappings := []status.Mapping{
		{MetricName: Others, State: status.Paused, Stalled: true, Cause: status.CauseOperator},
		{MetricName: Others, State: status.Stalled, Stalled: true, Cause: status.CauseSource},
	}
	expectMetrics(t, mappings, []string{`sink_stalled{cause="source",mapping="` + Others + `"} 1`}, nil)
}

func TestRateLimitHasAGauge(t *testing.T) {
	mappings := []status.Mapping{{MetricName: "free"}, {MetricName: Others, RateLimited: true}, {MetricName: Others}}
	expectMetrics(t, mappings, []string{`sink_rate_limited{mapping="free"} 0`, `sink_rate_limited{mapping="` + Others + `"} 1`}, nil)
}
