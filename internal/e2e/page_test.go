package e2e_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"chsink/internal/admin"
	"chsink/internal/dev/testenv"
	"chsink/internal/status"
)

var screenshots = flag.String("screenshots", "", "a folder for pictures of the status page")

type browser struct {
	*rig
	ctx context.Context
}

func (r *rig) openPage(address string) browser {
	// The defaults have no background networking, and no sandbox only for root.
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("CHSINK_TEST_CHROMIUM"), "chromium")), chromedp.WSURLReadTimeout(time.Minute), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	r.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	r.Cleanup(closeTab)
	testenv.Check(r, chromedp.Do(ctx, chromedp.Navigate("http://"+address+"/")))
	return browser{r, ctx}
}

func (b browser) await(condition string) {
	b.Helper()
	testenv.Await(b, condition, func() (bool, string) {
		holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		return holds, fmt.Sprint(err, text)
	})
}

func (b browser) awaitText(selector, text string) {
	b.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector, text))
}

// readable says that nothing is wider than the screen, and that all text has WCAG's contrast of 4.5.
const readable = `(() => {
	const paint = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
	const light = colour => {
		paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map(v => ((v / 255 + .055) / 1.055) ** 2.4);
		return .2126 * r + .7152 * g + .0722 * b + .05;
	};
	const behind = e => getComputedStyle(e).backgroundColor === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : getComputedStyle(e).backgroundColor;
	return document.documentElement.scrollWidth <= innerWidth && [...document.querySelectorAll("body *")].filter(e => e.innerText && e.checkVisibility()).every(e => {
		const ratio = light(getComputedStyle(e).color) / light(behind(e));
		return Math.max(ratio, 1 / ratio) >= 4.5;
	});
})()`

// look checks the page in both themes, on a desktop and on a phone.
func (b browser) look(name string) {
	b.Helper()
	for _, theme := range []string{"light", "dark"} {
		for _, width := range []int64{1000, 360} {
			testenv.Check(b, chromedp.Do(b.ctx, chromedp.EmulateViewport(width, 300), chromedp.Func(func(ctx context.Context, t *chromedp.Target) error {
				_, err := cdp.Call(ctx, t, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}}})
				return err
			})))
			b.await(fmt.Sprintf("getComputedStyle(document.body).color.startsWith('rgb(231') == %v && %s", theme == "dark", readable))
			if *screenshots != "" {
				picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				testenv.Check(b, cmp.Or(err, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%s-%d.png", name, theme, width)), picture, 0o600)))
			}
		}
	}
}

func TestStatusPage(t *testing.T) {
	r := newRig(t)
	r.create(2, windowedIDs)
	r.db.Query("CREATE TABLE clicks " + idTable)
	r.top = "http: {token: s3cret}"
	r.load(2, plain)
	sink := r.startWith("name: clicks, table: clicks, group: "+r.name+"c, topic: "+r.name, r.mapping(exact+"name: orders"))
	b := r.openPage(sink.HTTP)
	b.awaitText("#summary", "2 running")
	b.await(`document.querySelector(".rate path").getAttribute("d") && parseFloat(document.querySelector(".rate b").innerText) > 0`)
	if *screenshots != "" { // long enough for the plots to show something
		sink.await("a history", func(m status.Mapping) bool { return len(m.History) > 9 })
	}
	b.look("healthy")

	const markup = `<img src=x onerror="window.ran=1"><script>window.ran=1</script>`
	r.broker.Produce(r.name, 0, `{"id":"`+strings.ReplaceAll(markup, `"`, "'")+`"}`, markup+strings.Repeat("x", 500))
	sink.awaitMapping(1, "the dead letters", func(m status.Mapping) bool { return m.DeadLetters == 2 })
	r.db.Query("RENAME TABLE t TO gone")
	b.awaitText("section h2", "orders") // it has moved to the top
	b.awaitText("section .reason", r.name+".t does not exist")
	testenv.Check(t, chromedp.Do(b.ctx, chromedp.Click(".partitions summary"), chromedp.Click(".letters summary")))
	b.awaitText("section tbody", r.name)
	b.awaitText("section ol", "bearer token")
	testenv.Check(t, chromedp.Do(b.ctx, chromedp.SendKeys("#token", "s3cret"), chromedp.Click("#unlock button")))
	b.awaitText("section ol", markup)
	b.await(`!window.ran && !document.querySelector("main img, main script")`)
	b.await(`performance.getEntriesByType("resource").every(e => e.name.startsWith(location.origin))`)
	if *screenshots != "" {
		b.awaitText("section .state", "stalled")
	}
	b.look("failing")

	sink.Stop(syscall.SIGKILL)
	b.awaitText("#notice", "does not answer")
}

func TestStatusPageShowsNoUnknownLagAsZero(t *testing.T) {
	testenv.SkipIfShort(t)
	t.Parallel()
	unknown := status.Point{LagUnknown: true}
	daemon := fixedStatus{status: status.Status{
		Reloads: status.Reloads{Error: "source main has stopped", SourceStopped: true},
		Mappings: []status.Mapping{
			{
				Name: "partly", State: status.Stalled, Topics: []string{"a"}, LagMessages: 7, LagUnknown: true, PartitionCount: 2,
				Partitions: []status.Partition{{Topic: "a", Partition: "0", LagMessages: 7}, {Topic: "a", Partition: "1", LagUnknown: true}},
				History:    []status.Point{{Lag: 9}, {}, unknown, unknown},
			},
			{Name: "new", State: status.Starting, Topics: []string{"b"}, LagUnknown: true, Partitions: []status.Partition{}},
		},
	}}
	server := httptest.NewServer(admin.NewHandler(daemon, admin.NewMetrics().Collector(daemon.Status), func(*http.Request) bool { return true }))
	t.Cleanup(server.Close)

	b := (&rig{T: t}).openPage(server.Listener.Addr().String())
	b.awaitText(".stalled .lag figcaption", "at least 7 behind")
	b.awaitText(".stalled .lag small", "unknown for 10")
	b.await(`document.querySelector(".stalled .lag .unknown").getBBox().width === 20`) // two of a minute's twelve steps
	testenv.Check(t, chromedp.Do(b.ctx, chromedp.Click(".partitions summary")))
	b.awaitText(".stalled tbody tr:last-child", "unknown")
	b.awaitText(".starting .lag figcaption", "unknown lag")
	b.awaitText(".starting .lag small", "no history yet")
	b.await(`document.querySelector("#notice").innerText === "source main has stopped"`)
	b.look("unknown")
}

func TestStatusPageListsTheTablesInTrouble(t *testing.T) {
	testenv.SkipIfShort(t)
	t.Parallel()
	daemon := fixedStatus{status: status.Status{Mappings: []status.Mapping{{
		Name: "all", TopicPattern: "pg.*", State: status.Stalled, Cause: status.CauseSchema, Reason: "it has no key", Partitions: []status.Partition{},
		TroubledCount: 5, Troubled: []status.TroubledTable{
			{Table: "shop.log", State: status.Stalled, Cause: status.CauseSchema, Reason: "it has no key", LagMessages: 1200},
			{Table: "shop.users", State: status.Waiting, Cause: status.CauseAccess, Reason: "<b>a grant</b> is missing"},
		},
	}}}}
	server := httptest.NewServer(admin.NewHandler(daemon, admin.NewMetrics().Collector(daemon.Status), func(*http.Request) bool { return true }))
	t.Cleanup(server.Close)

	b := (&rig{T: t}).openPage(server.Listener.Addr().String())
	b.awaitText(".tables .stalled", "shop.log stalled, 1,200 behind · schema: it has no key")
	b.awaitText(".tables .waiting", "access: <b>a grant</b> is missing")
	b.awaitText(".tables", "and 3 more")
	b.await(`document.body.innerText.split("it has no key").length === 2`)
	b.look("tables")
}

// fixedStatus is a daemon that only answers with one status.
type fixedStatus struct {
	admin.Controller
	status status.Status
}

func (f fixedStatus) Status() status.Status { return f.status }

func (fixedStatus) Token() string { return "" }
