package admin

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"chsink/internal/status"
)

// Others is the label of the mappings past http.metric_mappings, which are summed.
const Others = "(others)"

// Metrics holds the histograms. Every other series is read from the status at
// scrape time, so the two always agree.
type Metrics struct {
	insertSeconds, batchRows *prometheus.HistogramVec
}

// NewMetrics returns metrics without a mapping.
func NewMetrics() *Metrics {
	histogram := func(name, help string, buckets []float64) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"mapping"})
	}
	return &Metrics{
		insertSeconds: histogram("sink_insert_duration_seconds", "Time from opening an insert to its acknowledgement.",
			[]float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15, 60}),
		batchRows: histogram("sink_batch_rows", "Rows in each acknowledged insert.", prometheus.ExponentialBuckets(1, 10, 7)),
	}
}

// Add creates a mapping's series, at zero.
func (m *Metrics) Add(mapping string) {
	m.insertSeconds.WithLabelValues(mapping)
	m.batchRows.WithLabelValues(mapping)
}

// Remove drops a mapping's series.
func (m *Metrics) Remove(mapping string) {
	m.insertSeconds.DeleteLabelValues(mapping)
	m.batchRows.DeleteLabelValues(mapping)
}

// ObserveInsert records an insert that ClickHouse has acknowledged.
func (m *Metrics) ObserveInsert(mapping string, rows int, took time.Duration) {
	m.insertSeconds.WithLabelValues(mapping).Observe(took.Seconds())
	m.batchRows.WithLabelValues(mapping).Observe(float64(rows))
}

// Collector gives all the sink_ metrics, of which it reads most from the current status.
func (m *Metrics) Collector(current func() status.Status) prometheus.Collector {
	return collectorList{m.insertSeconds, m.batchRows, newStatusCollector(current)}
}

// collectorList is several collectors that are registered as one.
type collectorList []prometheus.Collector

func (l collectorList) Describe(out chan<- *prometheus.Desc) {
	for _, c := range l {
		c.Describe(out)
	}
}

func (l collectorList) Collect(out chan<- prometheus.Metric) {
	for _, c := range l {
		c.Collect(out)
	}
}

// series is a metric that has one value for each mapping.
type series struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*status.Mapping) float64
	// isLag says that the value is only a lower bound while the lag is unknown.
	isLag bool
}

// statusCollector turns the status into metrics, at each scrape.
type statusCollector struct {
	current                                        func() status.Status
	series                                         []series
	build, state, stalls, unknown, refused, memory *prometheus.Desc
	unfilled, unknownField                         *prometheus.Desc
}

func newStatusCollector(current func() status.Status) *statusCollector {
	c := &statusCollector{
		current:  current,
		build:    prometheus.NewDesc("sink_build_info", "Always 1; the label has the version.", []string{"version"}, nil),
		refused:  prometheus.NewDesc("sink_config_refused", "1 while the configuration file is refused, and an older one is in force.", nil, nil),
		memory:   prometheus.NewDesc("sink_memory_limit_bytes", "The memory_limit.", nil, nil),
		state:    prometheus.NewDesc("sink_state", "1 for the mapping's state, 0 for the others.", []string{"mapping", "state"}, nil),
		stalls:   prometheus.NewDesc("sink_stalled", "1 under its cause while the mapping is stalled, in whole or in part.", []string{"mapping", "cause"}, nil),
		unknown:  prometheus.NewDesc("sink_lag_unknown", "1 while some or all of the mapping's lag is not known.", []string{"mapping"}, nil),
		unfilled: prometheus.NewDesc("sink_unfilled_column", "1 for each of the first columns that no message has filled.", []string{"mapping", "table", "column"}, nil),
		unknownField: prometheus.NewDesc("sink_unknown_field_samples", "How often each of the most frequent unknown fields was in a sample of the messages.",
			[]string{"mapping", "field"}, nil),
	}

	add := func(kind prometheus.ValueType, name, help string, value func(*status.Mapping) float64) {
		c.series = append(c.series, series{desc: prometheus.NewDesc("sink_"+name, help, []string{"mapping"}, nil), kind: kind, value: value})
	}
	counter := func(name, help string, value func(*status.Mapping) int64) {
		add(prometheus.CounterValue, name+"_total", help, func(m *status.Mapping) float64 { return float64(value(m)) })
	}
	gauge := func(name, help string, value func(*status.Mapping) float64) {
		add(prometheus.GaugeValue, name, help, value)
	}
	lag := func(name, help string, value func(*status.Mapping) float64) {
		gauge(name, help+" While sink_lag_unknown is 1 it is a lower bound, and absent if that is 0.", value)
		c.series[len(c.series)-1].isLag = true
	}

	counter("messages", "Messages confirmed.", func(m *status.Mapping) int64 { return m.Messages })
	counter("rows", "Rows acknowledged by ClickHouse.", func(m *status.Mapping) int64 { return m.Rows })
	counter("dead_letters", "Messages stored as dead letters.", func(m *status.Mapping) int64 { return m.DeadLetters })
	counter("tombstones", "Messages without a value, which are skipped.", func(m *status.Mapping) int64 { return m.Tombstones })
	counter("filtered_messages", "Messages that the filter left no row of.", func(m *status.Mapping) int64 { return m.Filtered })
	counter("unknown_fields", "Fields that matched no column.", func(m *status.Mapping) int64 { return m.UnknownFields })
	counter("retries", "Failed attempts to write or confirm a batch.", func(m *status.Mapping) int64 { return m.Retries })
	counter("dropped_messages", "Messages that best_effort gave up on.", func(m *status.Mapping) int64 { return m.Dropped })
	counter("lost_messages", "Offsets that the broker deleted before they were stored.", func(m *status.Mapping) int64 { return m.Lost })
	counter("offset_resets", "Times that a partition was read on from an earlier place, as its offset was gone.", func(m *status.Mapping) int64 { return m.Resets })
	counter("replays", "Batches rebuilt from an intent that an owner left.", func(m *status.Mapping) int64 { return m.Replays })
	counter("repaired_messages", "Messages inserted again because a killed server had lost them.", func(m *status.Mapping) int64 { return m.Repaired })
	counter("possible_duplicates", "Rows sent again where a repeat could not be ruled out.", func(m *status.Mapping) int64 { return m.PossibleDuplicates })

	lag("lag_messages", "Offsets not yet confirmed, on this instance's partitions.", func(m *status.Mapping) float64 { return float64(m.LagMessages) })
	lag("lag_seconds", "Age of the oldest message not yet confirmed.", func(m *status.Mapping) float64 { return m.LagSeconds })
	gauge("backlog_bytes", "Memory held by sealed batches that await acknowledgement.", func(m *status.Mapping) float64 { return float64(m.BacklogBytes) })
	gauge("unfilled_columns", "Columns that no message has filled.", func(m *status.Mapping) float64 { return float64(m.UnfilledCount) })
	gauge("partitions", "Partitions assigned to this instance.", func(m *status.Mapping) float64 { return float64(m.PartitionCount) })
	gauge("rate_limited", "1 while rate_limit holds the mapping's reading back.", func(m *status.Mapping) float64 { return oneIf(m.RateLimited) })
	return c
}

func oneIf(isSet bool) float64 {
	if isSet {
		return 1
	}
	return 0
}

func (c *statusCollector) Describe(out chan<- *prometheus.Desc) {
	out <- c.build
	out <- c.state
	out <- c.stalls
	out <- c.unknown
	out <- c.refused
	out <- c.memory
	out <- c.unfilled
	out <- c.unknownField
	for _, s := range c.series {
		out <- s.desc
	}
}

func (c *statusCollector) Collect(out chan<- prometheus.Metric) {
	flag := func(desc *prometheus.Desc, set bool, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, oneIf(set), labels...)
	}

	current := c.current()
	flag(c.build, true, current.Version)
	flag(c.refused, current.Reloads.Error != "")
	out <- prometheus.MustNewConstMetric(c.memory, prometheus.GaugeValue, float64(current.MemoryLimit))

	for _, m := range sumByLabel(current.Mappings) {
		for _, s := range c.series {
			// A NaN in its place would spoil the sum over all instances, and silence the alert on that.
			if isFalseZero := s.isLag && m.LagUnknown && s.value(&m.Mapping) == 0; !isFalseZero {
				out <- prometheus.MustNewConstMetric(s.desc, s.kind, s.value(&m.Mapping), m.Name)
			}
		}
		flag(c.unknown, m.LagUnknown, m.Name)
		for _, state := range status.States() {
			flag(c.state, m.State == state, m.Name, string(state))
		}
		for _, cause := range status.Causes() {
			flag(c.stalls, slices.Contains(m.stalledBy, cause), m.Name, string(cause))
		}
		c.collectCoverage(out, &m.Mapping)
	}
}

func (c *statusCollector) collectCoverage(out chan<- prometheus.Metric, m *status.Mapping) {
	for _, column := range m.Unfilled {
		// A label must be UTF-8, and a column's name need not be.
		if metric, err := prometheus.NewConstMetric(c.unfilled, prometheus.GaugeValue, 1, m.Name, column.Table, column.Column); err == nil {
			out <- metric
		}
	}
	for _, field := range m.FrequentUnknown {
		if plainName.MatchString(field.Name) {
			out <- prometheus.MustNewConstMetric(c.unknownField, prometheus.GaugeValue, float64(field.Sampled), m.Name, field.Name)
		}
	}
}

// labelSum is the sum of the mappings that share a label, which is its Name.
type labelSum struct {
	status.Mapping
	// stalledBy has the cause of each stall, so that a paused mapping hides no other's.
	stalledBy []status.Cause
}

func sumByLabel(mappings []status.Mapping) map[string]*labelSum {
	sums := map[string]*labelSum{}
	for _, m := range mappings {
		sum := sums[m.MetricName]
		if sum == nil {
			sum = &labelSum{Mapping: status.Mapping{Name: m.MetricName}}
			sums[m.MetricName] = sum
		}
		sum.Add(m)
		if m.Stalled {
			sum.stalledBy = append(sum.stalledBy, m.Cause)
		}
	}
	return sums
}
