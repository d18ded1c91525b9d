package eventlog

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/seamwall/seamwall/pkg/event"
)

// How many distinct events a task may cause. The rest are counted as lost, by
// verdict and reason.
const (
	eventsPerSecond = 50
	eventBurst      = 2000
)

// foldWindow is how long repeats of an event are gathered before they are written.
const foldWindow = 2 * time.Second

// A Folder writes the first of a kind of event at once, and folds its repeats
// into one event with a count. It is safe for concurrent use.
type Folder struct {
	log *Log

	mu     sync.Mutex
	byTask map[string]*folds
	timer  *time.Timer
	closed bool
}

type folds struct {
	limiter *rate.Limiter
	repeats map[foldKey]*event.Event // nil while there has been none
}

type foldKey struct {
	kind        event.Kind
	verdict     event.Verdict
	reason      event.Reason
	policy, exe string
	detail      string
	destination event.Destination
	file        event.File
	request     event.Request
}

func keyOf(e *event.Event) foldKey {
	key := foldKey{kind: e.Kind, verdict: e.Verdict, reason: e.Reason, detail: e.Detail}
	if e.Task != nil {
		key.policy = e.Task.PolicyDigest
	}
	if e.Process != nil && e.Verdict != event.Allowed {
		key.exe = e.Process.Exe
	}
	if e.Destination != nil {
		key.destination = *e.Destination
	}
	if e.File != nil {
		key.file = *e.File
	}
	if e.Request != nil {
		key.request = *e.Request
	}
	return key
}

// NewFolder returns a folder in front of a log.
func NewFolder(log *Log) *Folder { return &Folder{log: log, byTask: map[string]*folds{}} }

// Add logs an event that a task can cause at will.
func (f *Folder) Add(e event.Event) {
	var task string
	if e.Task != nil {
		task = e.Task.ID
	}
	f.log.observe(&e)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byTask[task] == nil {
		f.byTask[task] = &folds{rate.NewLimiter(eventsPerSecond, eventBurst), map[foldKey]*event.Event{}}
	}
	if f.timer == nil && !f.closed {
		f.timer = time.AfterFunc(foldWindow, f.tick)
	}
	t, key := f.byTask[task], keyOf(&e)
	if _, seen := t.repeats[key]; !seen {
		// A flood of what is allowed leaves room for refusals.
		if (e.Verdict != event.Allowed || t.limiter.Tokens() > eventBurst/4) && t.limiter.Allow() {
			t.repeats[key] = nil
			f.log.appendSeen(e)
			return
		}
		e = event.Event{Kind: event.KindLost, Verdict: e.Verdict, Reason: e.Reason, Count: e.Count, Task: e.Task, Bytes: e.Bytes}
		key = keyOf(&e)
	}

	sum := t.repeats[key]
	if sum == nil {
		t.repeats[key] = &e
		return
	}
	sum.Count += e.Count
	if sum.Process == nil {
		sum.Process = e.Process
	}
	if e.Bytes != nil {
		total := *e.Bytes
		if sum.Bytes != nil {
			total.Sent, total.Received = total.Sent+sum.Bytes.Sent, total.Received+sum.Bytes.Received
		}
		sum.Bytes = &total
	}
}

func (f *Folder) tick() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for task, t := range f.byTask {
		if f.write(t); len(t.repeats) == 0 && t.limiter.Tokens() >= eventBurst {
			delete(f.byTask, task)
		}
	}
	if f.timer = nil; len(f.byTask) > 0 && !f.closed {
		f.timer = time.AfterFunc(foldWindow, f.tick)
	}
}

// write logs the repeats so far. An event that goes on repeating stays folded.
func (f *Folder) write(t *folds) {
	for key, sum := range t.repeats {
		if sum == nil {
			delete(t.repeats, key)
			continue
		}
		t.repeats[key] = nil
		// Many events that each repeat must not fill the disk either.
		if key.kind != event.KindLost {
			t.limiter.Reserve()
		}
		f.log.appendSeen(*sum)
	}
	if t.limiter.Tokens() < 0 {
		clear(t.repeats)
	}
}

// Flush writes the repeats of a task that has ended.
func (f *Folder) Flush(task string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if t := f.byTask[task]; t != nil {
		f.write(t)
		delete(f.byTask, task)
	}
}

// FlushAll writes the repeats so far, of every task.
func (f *Folder) FlushAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range f.byTask {
		f.write(t)
	}
}

// Close writes all repeats.
func (f *Folder) Close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.tick()
}
