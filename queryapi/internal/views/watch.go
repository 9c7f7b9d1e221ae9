package views

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/service/problem"
)

const (
	// Polling covers lost notifications, cutovers, and views and policies that use the clock.
	feedPollInterval = time.Second
	// After a query, a feed pauses for twice its duration, within these bounds.
	minFeedPause, maxFeedPause = 50 * time.Millisecond, 5 * time.Second
	maxFeedCount               = 2000
)

// feedKey identifies a watched page. claims is empty if the view ignores them.
type feedKey struct {
	viewName
	rawQuery, claims string
}

// feed runs one query for all watchers of a page.
type feed struct {
	key          feedKey
	pollRequests chan struct{}
	latest       atomic.Pointer[feedResult]
	stop         context.CancelFunc
	watcherCount int // guarded by feedSet.mu
}

// feedResult is immutable. One with an error is the feed's last.
type feedResult struct {
	startedAt time.Time
	message   []byte
	err       error
	// superseded is closed by the next result, and changed by the next that differs.
	superseded, changed chan struct{}
}

// feedSet holds the feeds that have watchers.
type feedSet struct {
	registry *registry
	executor *executor
	// slots leaves connections for other pages when many watched ones change at once.
	slots *semaphore.Weighted
	// changeSignals has a channel for each projection, which its next change closes.
	changeSignals sync.Map

	mu    sync.Mutex
	feeds map[feedKey]*feed
}

func (s *feedSet) signalChange(projection string) {
	if signal, exists := s.changeSignals.LoadAndDelete(projection); exists {
		close(signal.(chan struct{}))
	}
}

// watcher is one client of a feed.
type watcher struct {
	feed *feed
	sent *feedResult
}

// addWatcher returns once the feed has a result of a query that started after notBefore. Call removeWatcher unless it fails.
func (s *feedSet) addWatcher(ctx context.Context, v *view, rawQuery string, c caller, notBefore time.Time) (*watcher, error) {
	key := feedKey{v.viewName, rawQuery, c.claims}
	if v.ignoresClaims() {
		key.claims, c = "", caller{claims: emptyClaims}
	}
	f, err := s.joinFeed(key, c)
	if err != nil {
		return nil, err
	}
	w := &watcher{feed: f}
	for w.sent = f.latest.Load(); w.sent.err == nil && !w.sent.startedAt.After(notBefore); w.sent = f.latest.Load() {
		if w.sent.message != nil { // otherwise the first query is running
			select {
			case f.pollRequests <- struct{}{}:
			default:
			}
		}
		select {
		case <-w.sent.superseded:
		case <-ctx.Done():
			s.removeWatcher(w)
			return nil, ctx.Err()
		}
	}
	if w.sent.err != nil {
		s.removeWatcher(w)
		return nil, w.sent.err
	}
	return w, nil
}

func (s *feedSet) joinFeed(key feedKey, c caller) (*feed, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.feeds[key]
	if f == nil || f.latest.Load().err != nil {
		if len(s.feeds) >= maxFeedCount {
			return nil, problem.Overloaded.New("%d different pages are being watched", maxFeedCount)
		}
		ctx, stop := context.WithCancel(s.registry.runCtx)
		f = &feed{key: key, pollRequests: make(chan struct{}, 1), stop: stop}
		f.latest.Store(&feedResult{superseded: make(chan struct{}), changed: make(chan struct{})})
		s.feeds[key] = f
		go s.runFeed(ctx, f, c)
	}
	f.watcherCount++
	return f, nil
}

func (s *feedSet) removeWatcher(w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.feed.watcherCount--; w.feed.watcherCount > 0 {
		return
	}
	if w.feed.stop(); s.feeds[w.feed.key] == w.feed {
		delete(s.feeds, w.feed.key)
	}
}

func (s *feedSet) runFeed(ctx context.Context, f *feed, c caller) {
	for {
		signal, _ := s.changeSignals.LoadOrStore(f.key.Projection, make(chan struct{}))
		startedAt := time.Now()
		message, err := s.readMessage(ctx, f.key, c)
		if ctx.Err() != nil {
			err = problem.Unavailable.New("%v", fresh.ErrStopped)
		} else if err != nil && f.latest.Load().message != nil { // the request logs the first query's error
			slog.Warn("the streams of a view were ended", "projection", f.key.Projection, "view", f.key.Name, "error", err)
		}
		if f.publishResult(startedAt, message, err); err != nil {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(max(2*time.Since(startedAt), minFeedPause), maxFeedPause)):
		}
		select {
		case <-ctx.Done():
		case <-signal.(chan struct{}):
		case <-f.pollRequests:
		case <-time.After(feedPollInterval):
		}
	}
}

func (s *feedSet) readMessage(ctx context.Context, key feedKey, c caller) (message []byte, err error) {
	if err := s.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.slots.Release(1)
	err = s.registry.accessView(ctx, key.viewName, c, func(v *view, _ *fresh.Guard) error {
		if key.claims == "" && !v.ignoresClaims() {
			return errViewReplaced // each watcher must reconnect with its own claims
		}
		r, err := parseRequest(v, key.rawQuery)
		if err != nil {
			return err
		} else if r.cursor != "" {
			return rejectParameter(cursorParameter, "does not apply to watch, which sends the first page")
		}
		page, err := s.executor.readPage(ctx, r, c.claims)
		message = fmt.Appendf(nil, "data: %s\n\n", page)
		return err
	})
	return message, err
}

func (f *feed) publishResult(startedAt time.Time, message []byte, err error) {
	previous := f.latest.Load()
	next := &feedResult{startedAt, previous.message, err, make(chan struct{}), previous.changed}
	if err != nil || !bytes.Equal(message, previous.message) {
		next.message, next.changed = message, make(chan struct{})
		defer close(previous.changed)
	}
	f.latest.Store(next)
	close(previous.superseded)
}

// waitForMessage returns nil if the page has not changed after timeout.
func (w *watcher) waitForMessage(ctx context.Context, timeout time.Duration) ([]byte, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(timeout):
		return nil, nil
	case <-w.sent.changed:
		w.sent = w.feed.latest.Load()
		return w.sent.message, w.sent.err
	}
}
