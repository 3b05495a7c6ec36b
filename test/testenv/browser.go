package testenv

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/chromedp/chromedp"
)

// Page is a tab of headless Chromium.
type Page struct {
	tb  testing.TB
	tab context.Context
}

// NewPage starts Chromium for one test, and opens a URL on loopback.
func NewPage(tb testing.TB, url string) Page {
	tb.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(Program(tb, "chromium", "chromium-browser", "google-chrome")),
		chromedp.NoSandbox,
		chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.WindowSize(1000, 760),
		chromedp.WSURLReadTimeout(startTimeout))
	allocator, stop := chromedp.NewExecAllocator(tb.Context(), options...)
	tb.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(allocator)
	tb.Cleanup(closeTab)
	Must(tb, chromedp.Do(tab, chromedp.Navigate(url)))
	return Page{tb, tab}
}

// Await waits until a JavaScript condition holds.
func (p Page) Await(condition string) {
	p.tb.Helper()
	Eventually(p.tb, func() error {
		if met, err := chromedp.Run(p.tab, chromedp.Evaluate[bool](condition)); met || err != nil {
			return err
		}
		text, _ := chromedp.Run(p.tab, chromedp.Evaluate[string]("document.body.innerText"))
		return fmt.Errorf("want %s in:\n%s", condition, text)
	})
}

// Shows waits until the page has a text.
func (p Page) Shows(text string) {
	p.tb.Helper()
	p.Await(fmt.Sprintf("document.body.innerText.includes(%q)", text))
}

// Run evaluates JavaScript once.
func (p Page) Run(script string) {
	p.tb.Helper()
	p.Await("(() => { " + script + "; return true })()")
}

// AsDesktop gives the page the screen of one.
func (p Page) AsDesktop() {
	p.tb.Helper()
	Must(p.tb, chromedp.Do(p.tab, chromedp.EmulateViewport(1280, 720)))
}

// AsPhone gives the page the screen of one.
func (p Page) AsPhone() {
	p.tb.Helper()
	Must(p.tb, chromedp.Do(p.tab, chromedp.EmulateViewport(360, 640, chromedp.EmulateMobile)))
}

// Save writes a picture of the page, as PNG.
func (p Page) Save(path string) {
	p.tb.Helper()
	png, err := chromedp.Run(p.tab, chromedp.FullScreenshot(100))
	Must(p.tb, err)
	Must(p.tb, os.WriteFile(path, png, 0o600))
}
