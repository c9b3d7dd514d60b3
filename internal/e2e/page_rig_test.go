package e2e_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"chsink/internal/dev/testenv"
)

var screenshots = flag.String("screenshots", "", "a folder for pictures of the status page")

// browser is a tab of Chromium.
type browser struct {
	*testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) browser {
	// The defaults have no background networking, and no sandbox only for root.
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("CHSINK_TEST_CHROMIUM"), "chromium")), chromedp.WSURLReadTimeout(time.Minute), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)

	b := browser{t, ctx}
	b.do(chromedp.Navigate("about:blank"))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	testenv.Check(b, chromedp.Do(b.ctx, steps...))
}

// open shows a page at a desktop's size, and waits for its first mapping.
func (b browser) open(address string) {
	b.Helper()
	b.do(chromedp.EmulateViewport(1000, 700), chromedp.Navigate(address))
	b.await(`document.querySelector("section")`)
}

func (b browser) run(script string) {
	b.Helper()
	_, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("{"+script+"}; true"))
	testenv.Check(b, err)
}

// refresh has the page ask for the status now, as it does when its tab comes back.
func (b browser) refresh() {
	b.Helper()
	b.run(`document.dispatchEvent(new Event("visibilitychange"))`)
}

func (b browser) await(condition string) {
	b.Helper()
	testenv.Await(b, condition, func() (bool, string) {
		holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		return holds, fmt.Sprint(err, text)
	})
}

// awaitText waits until the first element of a selector is visible, and has all the texts.
func (b browser) awaitText(selector string, texts ...string) {
	b.Helper()
	for _, text := range texts {
		b.await(fmt.Sprintf(`(e => e?.checkVisibility() && e.innerText.replace(/\s+/g, " ").includes(%q))(document.querySelector(%q))`, text, selector))
	}
}

// awaitNone waits until no element of a selector is visible.
func (b browser) awaitNone(selector string) {
	b.Helper()
	b.await(fmt.Sprintf(`![...document.querySelectorAll(%q)].some(e => e.checkVisibility())`, selector))
}

// awaitCards waits for the mappings on show, as their names with spaces between them.
func (b browser) awaitCards(names string) {
	b.Helper()
	b.await(fmt.Sprintf(`[...document.querySelectorAll("main h2")].map(e => e.innerText).join(" ") === %q`, names))
}

// focus waits until the first element of a selector can take the focus, and gives it that.
func (b browser) focus(selector string) {
	b.Helper()
	b.await(fmt.Sprintf(`(e => e && !e.ariaDisabled && (e.focus(), document.activeElement === e))(document.querySelector(%q))`, selector))
}

// press uses the keyboard, so each test also shows that the page works without a mouse.
func (b browser) press(selector string) {
	b.Helper()
	b.focus(selector)
	b.do(chromedp.KeyEvent("\r"))
}

// enter replaces the text of a field, as pasting does.
func (b browser) enter(selector, text string) {
	b.Helper()
	b.focus(selector)
	b.run(fmt.Sprintf(`document.activeElement.select(); document.execCommand("insertText", false, %q)`, text))
}

func (b browser) useToken(token string) {
	b.Helper()
	b.enter("#token", token)
	b.do(chromedp.KeyEvent("\r"))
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
	for _, theme := range []string{"dark", "light"} {
		for _, width := range []int64{360, 1000} {
			b.do(chromedp.EmulateViewport(width, 640), chromedp.Func(func(ctx context.Context, t *chromedp.Target) error {
				_, err := cdp.Call(ctx, t, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}}})
				return err
			}))
			b.await(fmt.Sprintf("getComputedStyle(document.body).color.startsWith('rgb(231') == %v && %s", theme == "dark", readable))
			if *screenshots != "" {
				picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				testenv.Check(b, cmp.Or(err, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%s-%d.png", name, theme, width)), picture, 0o600)))
			}
		}
	}
}
