package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"chsink/internal/dev/testenv"
	"chsink/internal/status"
	"chsink/source"
)

// This file has those parts of TestStatusPageOnADouble that need the token's rights.

func pageToken(b browser) {
	const stored = `sessionStorage.getItem("token")`
	d := newPageDaemon(b.T, healthy("orders"))
	d.token = "s3cret"
	d.addLetter("", "it is private", "")

	b.open(d.page())
	b.awaitText("#unlock", "enter the token") // though nothing has a dead letter
	b.awaitNone("#token-problem")
	b.press(".pause")
	b.awaitText(".outcome", "Not paused: this needs the bearer token")
	b.await(`document.activeElement.id === "token"`)
	b.press(".to-letters")
	b.awaitText(".letters", "Dead letters are not shown")

	for _, c := range [][2]string{
		{"“s3cret”", "Character 1 of the token is a curly quote (U+201C)"},
		{"s3\u00a0cret", "Character 3 of the token is not plain ASCII (U+00A0)"},
		{strings.Repeat("s", 20_000), "more than 4096 characters"},
		{"s3cre", "That token is wrong"},
	} {
		b.useToken(c[0])
		b.awaitText("#token-problem", c[1])
		b.await(stored + " === null")
	}
	b.look("token")

	b.run(`sessionStorage.setItem("token", "s3cret’")`)
	b.open(d.page())
	b.awaitText("#token-problem", "Character 7 of the token is a curly quote")
	b.await(stored + " === null")

	b.useToken(" s3cret ")
	b.awaitNone("#unlock")
	b.open(d.page())
	b.press(".to-letters")
	b.awaitText(".group", "it is private")
	b.press("#forget")
	b.awaitNone(".group")

	// A token that has been right becomes wrong.
	b.useToken("s3cret")
	b.awaitText(".group", "it is private")
	d.change(func() { d.token = "rotated" })
	b.refresh()
	b.awaitText("#token-problem", "That token is wrong")
	b.awaitNone(".group")
	d.expectCalls("reasons", "reasons")
}

func pageTokenAndProxy(b browser) {
	d := newPageDaemon(b.T, healthy("orders"))
	d.token = "s3cret"
	b.open(d.page())
	b.useToken("s3cret")
	b.awaitNone("#unlock")

	d.failWith(http.StatusUnauthorized)
	b.refresh()
	b.await(`sessionStorage.getItem("token") === null`)
	d.proxyAnswer.Store(nil)
	b.refresh()
	b.awaitText("#token-problem", "such as a proxy, has refused the token")
}

func pageOutcome(b browser) {
	d := newPageDaemon(b.T, troubled("orders", status.Paused, status.CauseView, "a view has thrown"))
	d.staysHeld = true
	b.open(d.page())
	b.press(".resume")
	b.press("#question .yes")
	b.awaitText(".outcome .warn", "The resume was accepted, but the mapping is still paused.")

	d.change(func() { runningAgain(&d.status.Mappings[0]) })
	b.refresh()
	b.awaitText(".outcome .good", "It is resumed.")
}

func pageInstanceReturns(b browser) {
	m := healthy("orders")
	m.DeadLetters = 9
	here, other := newPageDaemon(b.T, m), newPageDaemon(b.T, m)
	here.peers = []string{other.address()}
	other.failWith(http.StatusServiceUnavailable)
	b.open(here.page())
	b.press(".to-letters")
	b.awaitText(".letters", "No dead letters")

	// Its dead letters are no news.
	here.change(func() { here.status.Mappings[0].DeadLetters++ })
	other.proxyAnswer.Store(nil)
	b.awaitText("dl", "Dead letters 19")
	b.awaitText(".notes", "1 more dead letter since")

	// A restart ends its pause.
	b.press(".pause")
	b.awaitText(".outcome", "It is paused on 2 of 2 instances.")
	other.change(func() { runningAgain(&other.status.Mappings[0]) })
	b.awaitText(".remarks", "on 1 of 2 instances")
	b.awaitNone(".outcome")
}

func pageSelfPaused(b browser) {
	const reason = "an open batch of orders was meant for another table than shop.orders; run the old configuration until it is closed, or run sink resume"
	configured := troubled("archive", status.Paused, status.CauseOperator, "the configuration says paused: true")
	configured.PausedByConfiguration = true
	d := newPageDaemon(b.T, troubled("orders", status.Paused, status.CauseGuarantee, reason), configured)
	b.open(d.page())
	b.awaitNone("section:last-child .head button")

	b.press(".resume")
	b.awaitText("#question", reason, "its rows may be stored twice")
	b.await(`document.activeElement.innerText === "Cancel"`)
	b.look("question")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.awaitNone("#question")

	// What has not been shown is not waived.
	b.press(".resume")
	b.awaitText("#question", reason)
	d.change(func() {
		d.status.Mappings[0] = troubled("orders", status.Paused, status.CauseSource, "offsets 5 to 9 are deleted")
	})
	b.press("#question .yes")
	b.awaitText(".outcome", "Not resumed: things have changed")
	d.expectCalls()

	b.press(".resume")
	b.awaitText("#question", "offsets 5 to 9 are deleted", "given up for good")
	b.press("#question .yes")
	b.awaitText(".outcome", "It is resumed.")
	d.expectCalls("resume")

	d.change(func() {
		d.status.Mappings[0] = troubled("orders", status.Paused, status.CauseView, "a view has thrown")
	})
	b.refresh()
	b.awaitNone(".outcome") // it is no longer true
}

func pageInstances(b browser) {
	var all []*pageDaemon
	for i := range 3 {
		payments := busy(healthy("payments"), 0.1, 0, 2*i)
		payments.Refusing, payments.Rows, payments.DeadLetters = true, 0, 9
		all = append(all, newPageDaemon(b.T, busy(healthy("orders"), 12_000, 3000, 2*i), payments))
	}
	here, other, third := all[0], all[1], all[2]
	here.peers = []string{here.address(), other.address(), third.address()}
	other.unconfirmed = "ClickHouse is away"
	for i := range 27 {
		here.addLetter("amount", fmt.Sprintf("%d is out of range for UInt16", 70_000+i), "{}")
	}
	const orders = "section:last-child "

	b.open(here.page())
	b.awaitText("#instances", "3 instances · 36K messages/s · lag 9K", here.address()+" (this one)")
	b.awaitText(orders+".lag", "9K behind")
	b.press(".to-letters")
	b.awaitText(".letters", "27 dead letters")
	b.run(`document.activeElement.blur()`)
	b.look("instances") // docs/status.png
	b.press(orders + ".to-shares")
	b.awaitText(".shares", other.address()+" running 12K 3,000 2")

	third.failWith(http.StatusServiceUnavailable)
	b.awaitText("#instances", third.address()+" does not answer", "503 Service Unavailable")
	b.awaitText("#summary", "1 instance not answering")
	b.awaitText(orders+".lag", "at least 6K behind")

	b.press(orders + ".pause")
	b.awaitText(orders+".outcome", "It is paused on 2 of 3 instances.", "Failed on "+third.address(), "Unconfirmed on "+other.address(), "ClickHouse is away")
	b.await(`document.activeElement.matches(".resume")`)
	b.look("instance-away")

	// This ends the pause without a question, and so must waive nothing.
	b.press(orders + ".resume")
	b.awaitText(orders+".outcome", "It is resumed on 2 of 3 instances.")
	here.expectCalls("reasons", "pause", "unpause")
	other.expectCalls("pause", "unpause")
	b.await(`performance.getEntriesByType("resource").every(e => e.name.startsWith(location.origin + "/sink/"))`)
}

func pageLetters(b browser) {
	m := busy(healthy("orders"), 12_000, 3000, 0)
	m.DeadLetters = 26
	d := newPageDaemon(b.T, m)
	for i := range 23 {
		d.addLetter("total", fmt.Sprintf("%d is out of range for UInt8", 300+i), fmt.Sprintf(`{"id":%d,"customer":"c-%d","total":%d}`, 4711+i, i, 300+i))
	}
	d.addLetter("", "the message is not valid JSON", longMessage())
	binary := d.addLetter("", "the message is not valid JSON", "\x00\x01\\ab\xff")
	binary.Key, binary.Headers = []byte("k\x1b"), []source.Header{{Name: []byte("trace"), Value: []byte("4bf92f35")}}
	d.addLetter("", "the message is not valid JSON", "").PositionOnly = true
	const first, second = ".group:first-child ", ".group:last-child "

	b.open(d.page())
	b.press(".to-letters")
	b.awaitText(first, "23 total: … is out of range for UInt8", "2031-03-04 06:07:00 UTC to 2031-03-04 06:07:22 UTC")
	b.press(first + ".open")
	b.awaitText(first, "The first 20 are shown")
	b.press(first + ".next")
	b.await(`document.querySelectorAll(".letter").length === 23`)
	b.awaitText(first+".letter:last-child", "2031-03-04 06:07:22 UTC · orders, partition 0, offset 22", "column total: 322 is out of range")
	b.press(first + ".open")

	b.press(second + ".open")
	b.awaitText(second+".letter", "Message, 3,023 bytes, cut after 2,047", "éé…")
	b.awaitText(second+".letter:nth-child(2)", "not UTF-8", `\x00\x01\x5cab\xff`, `k\u001b`, "trace: 4bf92f35")
	b.awaitText(second+".letter:last-child", "Only its position is kept")
	b.look("letters")

	downloads := b.TempDir()
	_, err := chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads})
	testenv.Check(b, err)
	b.press(second + ".save")
	testenv.Await(b, "the saved message", func() (bool, string) {
		saved, err := os.ReadFile(filepath.Join(downloads, "orders-0-23.bin"))
		return string(saved) == longMessage(), fmt.Sprint(err)
	})
	b.press(second + ".whole")
	b.awaitText(second+"pre", longMessage())

	d.change(func() { d.status.Mappings[0].DeadLetters += 2 })
	b.refresh()
	b.awaitText(".notes", "2 more dead letters since this was read")
	d.expectCalls("reasons")

	// The count is the same after the restart.
	d.change(func() { d.status.Started, d.letters = nextStart(), nil })
	b.refresh()
	b.awaitText(".letters", "No dead letters")
	b.awaitNone(".letter")
}

func pageLettersElsewhere(b browser) {
	d := newPageDaemon(b.T, healthy("orders"))
	d.reasons.Topic = "orders.dead"
	d.recent = []status.DeadLetter{{Time: time.Date(2031, 3, 4, 6, 7, 8, 0, time.UTC), Topic: "orders", Reason: "bad", Value: strings.Repeat("x", 300)}}
	b.open(d.page())
	b.press(".to-letters")
	b.awaitText(".notes", "to the topic orders.dead")
	b.awaitText(".recent", "2031-03-04 06:07:08 UTC", "only 300 bytes are kept", "xx…")
	b.awaitNone(".letters .replay")

	d.change(func() {
		d.status.Started, d.recent, d.reasons.Topic, d.reasons.Denied = nextStart(), nil, "", "not enough privileges"
	})
	b.refresh()
	b.awaitText(".notes", "GRANT SELECT ON shop.sink_dead_letters")
	b.awaitNone(".letter")
}

func pageReplay(b browser) {
	d := newPageDaemon(b.T, healthy("orders"))
	d.addLetter("total", "300 is out of range for UInt8", "{}")
	b.open(d.page())
	b.press(".to-letters")
	b.press(".group .replay")
	b.awaitText("#question", "Replay 1 dead letter of orders?", "total: … is out of range")
	// The next question opens before the browser has announced the end of this one.
	b.run(`document.querySelector("#question .no").click(); document.querySelector(".letters .replay").click()`)
	b.run(`requestAnimationFrame(() => window.hasDrawn = true)`)
	b.await("window.hasDrawn")
	b.awaitText("#question", "All reasons")
	d.expectCalls("reasons")

	b.press("#question .yes")
	b.awaitText(".replaying", "Replay: 10 of 40 done")
	d.change(func() { d.replay.Failed, d.replay.Reasons = 2, map[string]int{"total: it is still too large": 2} })
	b.awaitText(".replaying", "12 of 40 done", "2 total: it is still too large")
	b.look("replay")
	d.expectCalls("replay, dry: false, of a group: false")

	// The replay outlasts the page.
	b.open(d.page())
	b.press(".to-letters")
	b.press(".replaying .stop")
	b.awaitText(".replaying", "ended early: 10 replayed, 2 still fail", "Stopped: it was asked to stop")
}
