// Package browsertest drives the console in a real Chromium.
package browsertest

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

// Tab is a browser with one page.
type Tab struct {
	t   *testing.T
	ctx context.Context
}

// OpenTab starts a browser that runs until the test ends. A JavaScript exception or a CSP violation fails the test.
func OpenTab(t *testing.T) Tab {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("needs chromium")
	}
	// chromedp turns the sandbox off for root only.
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))...)
	ctx, _ = chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // stop kills a browser that does not close
		stop()
		listening.Wait()
	})
	tab := Tab{t, ctx}
	tab.RunActions()
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			if err == nil && message.Type == chromedp.ConsoleError && message.Source != "network" || message.IsException() {
				t.Errorf("browser console error: %v", message)
			}
		}
	})
	return tab
}

// RunActions runs steps in order, and fails the test if one returns an error.
func (tab Tab) RunActions(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	require.NoError(tab.t, chromedp.Do(tab.ctx, steps...))
}

// WaitForText waits until the string value of a JavaScript expression contains each of substrings. Consecutive
// whitespace is collapsed to one space.
func (tab Tab) WaitForText(expression string, substrings ...string) {
	tab.t.Helper()
	for _, expected := range substrings {
		testutil.WaitUntil(tab.t, func() error {
			// Evaluation may fail while a page is loading.
			text, err := chromedp.Run(tab.ctx, chromedp.Evaluate[string]("(async () => String("+expression+"))()", chromedp.EvalAwaitPromise))
			if text = strings.Join(strings.Fields(text), " "); !strings.Contains(text, expected) {
				return errors.Join(fmt.Errorf("%s\nexpected %q, got %q", expression, expected, text), err)
			}
			return nil
		})
	}
}

// WaitForVisible waits until the text of the visible elements that match selector contains each of substrings.
func (tab Tab) WaitForVisible(selector string, substrings ...string) {
	tab.t.Helper()
	tab.WaitForText(fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join(' ')", selector), substrings...)
}

// PressKeys focuses the element that matches selector, and sends it keys.
func (tab Tab) PressKeys(selector, keys string) {
	tab.t.Helper()
	tab.WaitForText(fmt.Sprintf("(e => (e.focus(), e === document.activeElement))(document.querySelector(%q))", selector), "true")
	tab.RunActions(chromedp.KeyEvent(keys))
}
