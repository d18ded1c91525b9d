package eventlog

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
)

// How long the queue may be for each sort of event to join it. What tasks ran or were
// allowed leaves room for refusals, and those for what the daemon and people did.
const (
	roomForExecs   = 1 << 12
	roomForAllowed = 1 << 13
	roomForRefused = 3 << 13
	roomForOwn     = 1 << 15
)

// patience is how long a writer may be silent before nothing waits for it any more.
const patience = 2 * time.Second

var errStalled = errors.New("its disk does not answer")

// A queue holds what the one writer has yet to write.
type queue struct {
	mu      sync.Mutex
	waiting []*entry
	dropped uint64    // occurrences for which there was no room
	latest  *entry    // that has joined
	heard   time.Time // when the writer last began on an entry; zero while there is none
}

type entry struct {
	write func() (seq uint64)
	seq   atomic.Uint64
	done  chan struct{}
}

func (e *entry) hasFailed() bool {
	select {
	case <-e.done:
		return e.seq.Load() == 0
	default:
		return false
	}
}

// A Receipt waits for an event to be written, and returns its Seq. If the disk
// does not answer, it returns that of the last event that was written.
type Receipt func() uint64

// Append has an event numbered and written, and does not wait for that. What
// cannot be written is counted, and the count is logged once writing works again.
func (l *Log) Append(e event.Event) Receipt {
	l.observe(&e)
	return l.appendSeen(e)
}

func (l *Log) appendSeen(e event.Event) Receipt {
	joined := l.join(e)
	return func() uint64 {
		if l.isWritten(joined) {
			return joined.seq.Load()
		}
		return l.Stats().Seq
	}
}

// isWritten waits for an entry, but not for a disk that does not answer.
func (l *Log) isWritten(e *entry) bool {
	return e != nil && (e.seq.Load() != 0 || l.await(e, patience) && e.seq.Load() != 0)
}

func (l *Log) join(e event.Event) *entry {
	room := roomForRefused
	switch {
	case e.Verdict == event.Allowed || e.Kind == event.KindExec:
		room = roomForAllowed
	case e.Kind == event.KindAdmin || e.Kind == event.KindTask:
		room = roomForOwn
	}
	e.Time = time.Now()
	return l.enqueue(room, cmp.Or(e.Count, 1), func() uint64 { return l.writeEvent(&e) })
}

// enqueue returns nil if there is no room, and then counts so many occurrences as lost.
func (l *Log) enqueue(room int, count uint64, write func() uint64) *entry {
	q := &l.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) >= room {
		q.dropped += count
		return nil
	}
	q.latest = &entry{write: write, done: make(chan struct{})}
	q.waiting = append(q.waiting, q.latest)
	if q.heard.IsZero() {
		q.heard = time.Now()
		go l.drain()
	}
	return q.latest
}

// drain is the writer. It runs for as long as anything waits.
func (l *Log) drain() {
	for {
		next, dropped := l.queue.pop()
		if next == nil {
			return
		}
		if dropped > 0 {
			l.mu.Lock()
			l.head.Lost += dropped
			l.stats.Lost += dropped
			l.unlock()
		}
		next.seq.Store(next.write())
		close(next.done)
	}
}

func (q *queue) pop() (next *entry, dropped uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.waiting, q.heard = nil, time.Time{}
		return nil, 0
	}
	next, dropped = q.waiting[0], q.dropped
	q.waiting[0] = nil
	q.waiting, q.dropped, q.heard = q.waiting[1:], 0, time.Now()
	return next, dropped
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

// left returns how much longer the writer is worth waiting for.
func (q *queue) left() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.heard.IsZero() {
		return patience
	}
	return patience - time.Since(q.heard)
}

// await reports whether an entry has been written. It gives up on a writer that is stalled, or far behind.
func (l *Log) await(e *entry, limit time.Duration) bool {
	if e == nil {
		return true
	}
	select {
	case <-e.done:
		return true
	case <-time.After(min(limit, l.queue.left())):
		return false
	}
}

// Sync waits until the events so far can be read, and reports whether they can.
func (l *Log) Sync(limit time.Duration) bool {
	l.queue.mu.Lock()
	latest := l.queue.latest
	l.queue.mu.Unlock()
	return l.await(latest, limit)
}

// settle is Sync that waits for as long as the writer goes on.
func (l *Log) settle() error {
	for !l.Sync(patience) {
		if l.queue.left() <= 0 {
			return errStalled
		}
	}
	return nil
}
