package sample

import (
	"fmt"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

const (
	// A realistic message has 500 records, as a Collector that serves several pods would batch them.
	podsInMessage, scopesInPod, recordsInScope = 5, 2, 50

	schemaURL = "https://opentelemetry.io/schemas/1.26.0"
)

// shop makes the telemetry of a web shop that runs on 200 pods.
type shop struct {
	dice
	// began is the earliest time of the message's records.
	began pcommon.Timestamp
}

// Realistic makes a message of 500 log records or spans. Times rise with the seed.
func Realistic(signal, format string, seed uint64) ([]byte, error) {
	s := shop{dice: newDice(seed), began: pcommon.Timestamp(morning + seed*50e6)}

	switch signal {
	case Logs:
		return Data{Signal: signal, Logs: s.logs()}.Encode(format)
	case Traces:
		return Data{Signal: signal, Traces: s.traces()}.Encode(format)
	}
	return nil, fmt.Errorf("there are no realistic messages of the signal %q", signal)
}

func (s shop) time() pcommon.Timestamp { return s.began + pcommon.Timestamp(s.Uint64N(1e9)) }

func (s shop) route() string {
	return pick(s.dice, "/api/cart", "/api/checkout", "/api/products", "/api/orders", "/api/search", "/api/users", "/api/reviews")
}

// pod sets twelve attributes, which are the same whenever a pod comes again.
func (s shop) pod(m pcommon.Map) {
	number := s.IntN(200)
	own := newDice(uint64(number))
	service := pick(own, "cart", "checkout", "catalog", "frontend", "payment", "shipping", "search", "accounts", "email", "reviews")

	m.PutStr("service.name", service)
	m.PutStr("service.version", fmt.Sprintf("2.%d.0", len(service)))
	m.PutStr("deployment.environment.name", "production")
	m.PutStr("telemetry.sdk.name", "opentelemetry")
	m.PutStr("telemetry.sdk.language", pick(own, "go", "java", "nodejs"))
	m.PutStr("telemetry.sdk.version", "1.34.0")
	m.PutStr("cloud.region", "eu-north-1")
	m.PutStr("k8s.namespace.name", "shop")
	m.PutStr("k8s.deployment.name", service)
	m.PutStr("k8s.node.name", fmt.Sprint("worker-", number%24))
	m.PutStr("k8s.pod.name", fmt.Sprintf("%s-7c9d5b6f48-%05x", service, own.IntN(1<<20)))
	m.PutStr("k8s.pod.uid", own.randomTraceID().String())
}

func (s shop) library(scope pcommon.InstrumentationScope, number int) {
	scope.SetName([scopesInPod]string{"shop/instrumentation/http", "shop/instrumentation/storage"}[number])
	scope.SetVersion("0.59.0")
}

// request sets six to ten attributes.
func (s shop) request(m pcommon.Map, method, route string, failed bool) {
	status := pick[int64](s.dice, 200, 200, 200, 201, 204, 404)
	if failed {
		status = 503
	}

	m.PutStr("http.request.method", method)
	m.PutStr("http.route", route)
	m.PutInt("http.response.status_code", status)
	m.PutStr("url.path", fmt.Sprintf("%s/%d", route, s.IntN(100_000)))
	m.PutStr("client.address", fmt.Sprintf("10.%d.%d.%d", s.IntN(4), s.IntN(256), s.IntN(256)))
	m.PutInt("http.response.body.size", s.Int64N(50_000))

	if s.oneIn(2) {
		m.PutStr("user_agent.original", pick(s.dice, "Mozilla/5.0 (X11; Linux x86_64; rv:135.0) Gecko/20100101 Firefox/135.0", "shop-app/5.2 (Android 15)"))
	}
	if s.oneIn(2) {
		m.PutStr("user.id", fmt.Sprint("u", s.IntN(1_000_000)))
	}
	if s.oneIn(2) {
		m.PutBool("cache.hit", s.oneIn(3))
	}
	if s.oneIn(2) {
		m.PutDouble("cart.total", float64(s.IntN(50_000))/100)
	}
}

func (s shop) logs() plog.Logs {
	logs := plog.NewLogs()
	for range podsInMessage {
		resource := logs.ResourceLogs().AppendEmpty()
		resource.SetSchemaUrl(schemaURL)
		s.pod(resource.Resource().Attributes())

		for number := range scopesInPod {
			scope := resource.ScopeLogs().AppendEmpty()
			s.library(scope.Scope(), number)

			for range recordsInScope {
				s.logRecord(scope.LogRecords().AppendEmpty())
			}
		}
	}
	return logs
}

func (s shop) logRecord(record plog.LogRecord) {
	method, route, failed := pick(s.dice, "GET", "GET", "POST"), s.route(), s.oneIn(25)
	s.request(record.Attributes(), method, route, failed)

	record.SetTimestamp(s.time())
	record.SetObservedTimestamp(record.Timestamp() + 40_000)
	if !s.oneIn(4) {
		record.SetTraceID(s.randomTraceID())
		record.SetSpanID(s.randomSpanID())
		record.SetFlags(1)
	}

	severity, name, outcome := plog.SeverityNumberInfo, "INFO", "completed"
	if failed {
		severity, name, outcome = plog.SeverityNumberError, "ERROR", "failed, as the upstream did not answer,"
	}
	record.SetSeverityNumber(severity)
	record.SetSeverityText(name)
	record.Body().SetStr(fmt.Sprintf("%s %s %s after %d ms for session %s", method, route, outcome, s.IntN(900), s.randomSpanID()))
}

func (s shop) traces() ptrace.Traces {
	const spansInTrace = 5

	traces := ptrace.NewTraces()
	for range podsInMessage {
		resource := traces.ResourceSpans().AppendEmpty()
		resource.SetSchemaUrl(schemaURL)
		s.pod(resource.Resource().Attributes())

		for number := range scopesInPod {
			scope := resource.ScopeSpans().AppendEmpty()
			s.library(scope.Scope(), number)

			for range recordsInScope / spansInTrace {
				s.trace(scope.Spans(), spansInTrace)
			}
		}
	}
	return traces
}

// trace appends a root span and its children.
func (s shop) trace(spans ptrace.SpanSlice, count int) {
	root := spans.AppendEmpty()
	s.span(root)
	root.SetTraceID(s.randomTraceID())
	root.SetKind(ptrace.SpanKindServer)

	for range count - 1 {
		child := spans.AppendEmpty()
		s.span(child)
		child.SetTraceID(root.TraceID())
		child.SetParentSpanID(root.SpanID())
		child.SetKind(ptrace.SpanKindClient)
	}
}

func (s shop) span(span ptrace.Span) {
	method, route, failed := pick(s.dice, "GET", "GET", "POST"), s.route(), s.oneIn(25)
	s.request(span.Attributes(), method, route, failed)

	span.SetName(method + " " + route)
	span.SetSpanID(s.randomSpanID())
	span.SetFlags(0x101)
	span.SetStartTimestamp(s.time())
	span.SetEndTimestamp(span.StartTimestamp() + pcommon.Timestamp(s.Uint64N(200e6)))
	if failed {
		span.Status().SetCode(ptrace.StatusCodeError)
		span.Status().SetMessage("the upstream did not answer")
	}

	if s.oneIn(5) {
		event := span.Events().AppendEmpty()
		event.SetTimestamp(span.EndTimestamp())
		event.SetName("retry")
		event.Attributes().PutInt("attempt", 1+s.Int64N(3))
		event.Attributes().PutStr("reason", pick(s.dice, "timeout", "connection reset"))
	}
}
