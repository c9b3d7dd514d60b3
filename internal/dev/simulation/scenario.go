package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The topics and the tables. Each topic has a table of its name, and routes lead to one more.
const (
	topicA, topicB = "a", "b"
	routedTable    = "routed"
)

// layout is how the topics are mapped.
type layout string

const (
	oneTopic       layout = "one topic"
	twoTopics      layout = "two topics into one table"
	twoMappings    layout = "two mappings"
	tableFromTopic layout = "a table for each topic"
)

// shape is how a message holds its rows.
type shape string

const (
	objectForEachRow shape = "an object for each row"
	// In these two, n belongs to the rows' parent.
	elementsOfArray shape = "the elements of an array"
	logRecords      shape = "OpenTelemetry's log records"
)

// scenario is what stays fixed in one run.
type scenario struct {
	broker           Broker
	layout           layout
	instances        int
	shards, replicas int
	partitions       int

	exact, overHTTP, hasFilter, hasShardKey bool
	// keepsChunks makes a source that cannot read a range again, or change its topics.
	keepsChunks bool
	// triesViews sets on_view_error: dead_letter, and has messages produced on which the view throws.
	triesViews bool
	// limitsRate sets a rate_limit that a catch-up runs into. A reload of the batches may change it.
	limitsRate bool

	shape shape

	// maxRanges, unless 0, is the most partitions for whose intent the broker has room.
	maxRanges int

	table TableOptions
	// memoryLimit may be so small that every rebuild has to wait its turn.
	memoryLimit int
	// faultsEvery is the mean time between two faults.
	faultsEvery time.Duration
}

// settings is what a reload can change.
type settings struct {
	batchRows            int
	interval             time.Duration
	hasRoute, shardsSwap bool
}

// shortWindow is far less than exactly_once needs. An operator raises it when a pipeline refuses it.
const shortWindow = 10

func drawScenario(s *scheduler, kind Broker) scenario {
	sc := scenario{
		broker:    kind,
		layout:    pick(s, oneTopic, oneTopic, twoTopics, twoMappings, tableFromTopic),
		instances: pick(s, 1, 2, 2, 3, 3), shards: pick(s, 1, 1, 2, 2, 3), replicas: pick(s, 1, 1, 2), partitions: pick(s, 2, 3, 4),
		exact: !s.oneIn(6) || kind == RocketMQ, overHTTP: s.oneIn(4), hasFilter: s.oneIn(4), hasShardKey: !s.oneIn(4),
		table:       TableOptions{Window: 1000, HasView: s.oneIn(3), OthersEvery: pick(s, 0, 250*time.Millisecond)},
		memoryLimit: pick(s, 256<<20, 256<<20, 40<<10),
		faultsEvery: pick(s, 100*time.Millisecond, 300*time.Millisecond, time.Second),
	}
	if kind != Kafka && sc.layout == tableFromTopic {
		sc.layout = twoTopics // only Kafka's source can change its topics
	}
	if sc.replicas > 1 {
		sc.table.WindowTime = pick(s, time.Hour, 150*time.Second)
	}

	switch {
	case sc.exact && s.oneIn(8):
		sc.table.Window = shortWindow
	case !sc.exact:
		sc.table.Window = pick(s, 0, 1000)
		sc.keepsChunks = sc.layout != tableFromTopic && s.oneIn(3)
	}
	sc.shape = map[int]shape{2: objectForEachRow, 3: elementsOfArray, 4: logRecords}[sc.partitions]
	sc.maxRanges = pick(s, 0, 0, 0, 0, 1, 2)
	sc.triesViews = sc.table.HasView && !sc.keepsChunks && s.oneIn(2)
	sc.limitsRate = sc.faultsEvery == 300*time.Millisecond && sc.instances != 2
	return sc
}

func drawSettings(s *scheduler) settings {
	return settings{batchRows: pick(s, 3, 10, 1000), interval: pick(s, 300*time.Millisecond, time.Second), hasRoute: s.oneIn(3)}
}

func (sc scenario) topics() []string {
	if sc.layout == oneTopic {
		return []string{topicA}
	}
	return []string{topicA, topicB}
}

// reachesView reports whether a topic's messages go to the table that has the view, unless they are routed.
func (sc scenario) reachesView(topic string) bool {
	return sc.table.HasView && (topic == topicA || sc.layout == twoTopics)
}

func (sc scenario) mappings() []string {
	if sc.layout == twoMappings {
		return []string{topicA, topicB}
	}
	return []string{topicA}
}

// configuration writes the YAML of a process.
func (sc scenario) configuration(set settings) []byte {
	var shards []string
	for shard := range sc.shards {
		var replicas []string
		for replica := range sc.replicas {
			replicas = append(replicas, fmt.Sprintf("%q", addressOf(shard, replica)))
		}
		shards = append(shards, "["+strings.Join(replicas, ", ")+"]")
	}
	if set.shardsSwap {
		slices.Reverse(shards)
	}
	protocol := "native"
	if sc.overHTTP {
		protocol = "http"
	}

	text := fmt.Appendf(nil, "handlers: 2\nsources: {main: {type: model, brokers: ['broker.test:9092']}}\nclickhouse: {shards: [%s], protocol: %s}\nmappings:\n",
		strings.Join(shards, ", "), protocol)
	for _, name := range sc.mappings() {
		text = fmt.Appendf(text, "  - {%s}\n", strings.Join(sc.mappingKeys(name, set), ", "))
	}
	return text
}

func (sc scenario) mappingKeys(name string, set settings) []string {
	n, lifted := "n", ""
	if sc.shape == logRecords {
		n, lifted = "ResourceAttributes.n", ", {name: id, from: LogAttributes.row.id}, {name: n, from: ResourceAttributes.n}"
	}
	columns := "columns: [{name: topic, meta: topic}, {name: part, meta: partition}, {name: pos, meta: offset}" + lifted + "]"
	keys := []string{"name: " + name, columns, fmt.Sprintf("batch: {rows: %d, interval: %v}", set.batchRows, set.interval), "retry: {max_backoff: 4s}"}

	switch sc.layout {
	case twoTopics:
		keys = append(keys, "topics: [a, b], table: a")
	case tableFromTopic:
		keys = append(keys, "topic_pattern: '(a|b)', table_from_topic: $1")
	default:
		keys = append(keys, "topic: "+name, "table: "+name)
	}
	if sc.exact {
		keys = append(keys, "delivery: exactly_once")
	}
	if sc.triesViews {
		keys = append(keys, "on_view_error: dead_letter")
	}
	if sc.limitsRate && set.interval < time.Second {
		keys = append(keys, "rate_limit: {rows: 15}")
	} else if sc.limitsRate {
		keys = append(keys, "rate_limit: {rows: 30, bytes: 4KiB}")
	}
	if sc.hasFilter {
		keys = append(keys, fmt.Sprintf("filter: %s != %d", n, filteredN))
	}
	if sc.shape == elementsOfArray {
		keys = append(keys, "unnest: all")
	}
	if sc.shape == logRecords {
		keys = append(keys, "format: otlp_json, signal: logs")
	}
	if sc.hasShardKey {
		keys = append(keys, "shard_by: id")
	}
	if set.hasRoute {
		keys = append(keys, fmt.Sprintf("routes: [{when: %s == %d, table: %s, %s}]", n, routedN, routedTable, columns))
	}
	return keys
}
