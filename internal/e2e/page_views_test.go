package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"chsink/internal/status"
)

func TestStatusPageOnADouble(t *testing.T) {
	inBrowser(t, map[string]func(browser){
		"away": pageWhileAway, "figures": pageFigures, "order": pageOrder, "search": pageSearch, "selection": pageSelection,
		"tables": pageTables, "unknown lag": pageUnknownLag,
		"instances": pageInstances, "letters": pageLetters, "letters elsewhere": pageLettersElsewhere, "replay": pageReplay,
		"self-paused": pageSelfPaused, "token": pageToken, "token and proxy": pageTokenAndProxy,
		"outcome": pageOutcome, "instance returns": pageInstanceReturns,
	})
}

func manyMappings(count int) (mappings []status.Mapping) {
	for i := range count {
		mappings = append(mappings, healthy(fmt.Sprint("m", i)))
	}
	return mappings
}

func pageOrder(b browser) {
	refusing, limited := healthy("refusing"), healthy("limited")
	refusing.Refusing = true
	limited.RateLimited = true
	d := newPageDaemon(b.T, troubled("resting", status.Paused, status.CauseOperator, "on purpose"), limited, refusing,
		troubled("waiting", status.Waiting, status.CauseAccess, "a"), troubled("held", status.Paused, status.CauseView, "b"))
	b.open(d.page())
	b.awaitCards("held waiting refusing resting limited")
	b.awaitText("#summary", "1 paused itself 1 waiting 1 refusing 1 paused 1 running")
	b.awaitText("section.bad:nth-child(3)", "the latest messages have all become dead letters")
	b.awaitText("section.good", "held back by rate_limit")

	d.change(func() { d.status.Mappings = manyMappings(103) })
	b.refresh()
	b.awaitText("footer", "The first 100 of 103 mappings")
	b.press("#more")
	b.await(`document.activeElement.innerText === "m100"`)
	b.press("section:last-child .to-letters")
	b.awaitText("section:last-child", "m102", "No dead letters")
}

func pageSearch(b browser) {
	many, pattern := healthy("many"), healthy("pattern")
	many.Topics = []string{"a", "b", "c", "fourth"}
	pattern.MatchedTopics, pattern.TableNames = []string{"pg.users"}, []string{"copy.people"}
	d := newPageDaemon(b.T, append(manyMappings(10), many, pattern, troubled("late", status.Stalled, status.CauseSchema, "no table"))...)
	b.open(d.page())

	for _, c := range [][2]string{{"FOURTH", "many"}, {"pg.us", "pattern"}, {"shop.m7", "m7"}, {"people", "pattern"}, {"stalled", "late"}, {"running m3", "m3"}} {
		b.enter("#search", c[0])
		b.awaitCards(c[1])
	}
	b.press("#summary button")
	b.awaitCards("late")

	// The box stays while it filters, however few the mappings become.
	d.change(func() { d.status.Mappings = manyMappings(2) })
	b.refresh()
	b.awaitText("footer", "No mapping, topic, table or state matches “is:stalled”")
	b.focus("#search")
	b.press("#clear")
	b.awaitCards("m0 m1")
}

func pageWhileAway(b browser) {
	d := newPageDaemon(b.T, manyMappings(8)...)
	b.open(d.page())
	b.await(`document.title === "sink: 8 running"`)
	b.run(`window.green = getComputedStyle(document.querySelector("main .state")).color`)

	d.failWith(http.StatusBadGateway)
	b.refresh()
	b.awaitText("#notice", "HTTP 502 Bad Gateway", "What is below is from 2031-03-04 08:00:00 UTC")
	b.await(`document.title === "sink: does not answer" && document.querySelector("#summary").innerText === "does not answer"`)
	b.await(`![...document.querySelectorAll("body *")].some(e => getComputedStyle(e).color === green) && document.querySelector(".pause").disabled`)
	b.await(`!/proxy's page|<html/.test(document.body.innerText)`)
	b.run(`scrollTo(0, 1e6)`)
	b.await(`scrollY > 500 && (box => box.top >= 0 && box.bottom < innerHeight)(document.querySelector("#notice").getBoundingClientRect())`)
	b.run(`scrollTo(0, 0)`)
	b.look("away")

	d.failWith(http.StatusOK)
	b.refresh()
	b.awaitText("#notice", "such as a proxy's login page")

	d.proxyAnswer.Store(nil)
	b.refresh()
	b.awaitNone("#notice")
	b.await(`document.title === "sink: 8 running"`)

	d.answerWith(http.StatusOK, `{"error": "sign in"}`)
	b.refresh()
	b.awaitText("#notice", "such as a proxy's login page")
}

func pageSelection(b browser) {
	d := newPageDaemon(b.T, healthy("first"), busy(healthy("second"), 5, 10, 0))
	b.open(d.page())
	b.press("section:last-child .to-partitions")

	// Each change is to the text that is selected, or beside it. The last also moves the card.
	for _, c := range []struct {
		selector, want string
		change         func(*status.Mapping)
	}{
		{"dt", "Rows", func(m *status.Mapping) { m.Rows++ }},
		{"dd", "7", func(m *status.Mapping) { m.Rows = 7 }},
		{"tbody td", "second", func(m *status.Mapping) { m.Partitions[0].Confirmed++ }},
		{"h2", "second", func(m *status.Mapping) { m.State = status.Stalled }},
	} {
		b.run(fmt.Sprintf(`const text = document.querySelector("section:last-child %s").firstChild; getSelection().setBaseAndExtent(text, 0, text, text.length)`, c.selector))
		b.run(`window.before = document.querySelector("main").innerText`)
		d.change(func() { c.change(&d.status.Mappings[1]) })
		b.refresh()
		b.await(fmt.Sprintf(`document.querySelector("main").innerText !== before && String(getSelection()) === %q`, c.want))
	}
	b.awaitCards("second first")
	b.await(`document.activeElement.matches(".to-partitions")`)
}

func pageFigures(b browser) {
	m := healthy("orders")
	m.MessagesPerSecond, m.LagMessages, m.History = 900, 70, []status.Point{{Rate: 5, Lag: 3}, {Rate: 8, Lag: 4}}
	b.open(newPageDaemon(b.T, m).page())
	b.awaitText(".rate", "900 messages/s", "peak 900 in 10 s")
	b.awaitText(".lag", "70 behind", "peak 70 in 10 s")
	b.awaitText("#about", "up 3 h") // by the browser's clock it has not started yet
}

func pageUnknownLag(b browser) {
	unknown := status.Point{LagUnknown: true}
	d := newPageDaemon(b.T,
		status.Mapping{
			Name: "partly", State: status.Stalled, Topics: []string{"a"}, LagMessages: 7, LagUnknown: true, PartitionCount: 2,
			Partitions: []status.Partition{{Topic: "a", Partition: "0", LagMessages: 7}, {Topic: "a", Partition: "1", LagUnknown: true}},
			History:    []status.Point{{Lag: 9}, {}, unknown, unknown},
		},
		status.Mapping{Name: "new", State: status.Starting, Topics: []string{"b"}, LagUnknown: true},
	)
	d.status.Reloads = status.Reloads{Error: "source main has stopped", SourceStopped: true}

	b.open(d.page())
	b.awaitText("section.bad .lag", "at least 7 behind", "unknown for 10")
	b.await(`document.querySelector("section.bad .lag .unknown").getBBox().width === 20`) // two of a minute's twelve steps
	b.press(".to-partitions")
	b.awaitText(".partitions tbody:last-child", "unknown")
	b.awaitText("section.warn .lag", "unknown lag", "no history yet")
	b.await(`document.querySelector("#notice").innerText === "source main has stopped"`)
	b.look("unknown")
}

func pageTables(b browser) {
	m := busy(troubled("mirror", status.Stalled, status.CauseSchema, "it has no key"), 310, 1200, 0)
	m.TopicPattern, m.Table, m.TableCount, m.TroubledCount = `pg\.public\.(.*)`, "shop.$1", 62, 5
	m.Troubled = []status.TroubledTable{
		{Table: "shop.log", State: status.Stalled, Cause: status.CauseSchema, Reason: "it has no key", LagMessages: 1200},
		{Table: "shop.users", State: status.Waiting, Cause: status.CauseAccess, Reason: "<b>a grant</b> is missing"},
	}
	d := newPageDaemon(b.T, m)
	for _, t := range m.Troubled {
		d.tables = append(d.tables, status.Table{Table: t.Table, State: t.State, Cause: t.Cause, Reason: t.Reason, LagMessages: t.LagMessages})
	}
	for i := range int64(60) {
		d.tables = append(d.tables, status.Table{Table: fmt.Sprintf("shop.items_%02d", i), State: status.Running, Messages: 1000 + i, Rows: 1000, DeadLetters: i, Refusing: i == 59})
	}

	b.open(d.page())
	b.awaitText(".reasons", "shop.log stalled, 1,200 behind · schema: it has no key", "access: <b>a grant</b> is missing", "and 3 more tables")
	b.await(`document.body.innerText.split("it has no key").length === 2`)
	b.await(`!performance.getEntriesByType("resource").some(e => e.name.includes("api/instances/tables"))`)

	b.press(".to-tables")
	b.awaitText(".tables", "The first 50 of 62 are shown")
	b.awaitText(".tables tbody:nth-of-type(3)", "shop.items_59 refusing 1,059 1,000 59 0")
	b.press(".tables .more")
	b.awaitText(".tables tbody:last-child", "shop.items_58")

	b.enter(".tables input", "nothing")
	b.awaitText(".tables", "No table matches “nothing”")
	d.change(func() { d.tables = append(d.tables[:6], d.tables[61]) })
	b.enter(".tables input", "SHOP")
	b.await(`document.querySelectorAll(".tables tbody").length === 7`)
	b.look("tables")
}

// longMessage has more than a list shows of a message.
func longMessage() string { return `{"note":"` + strings.Repeat("é", 1500) + `","last":true}` }
