package eventlog

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/seamwall/seamwall/pkg/event"
)

// How many distinct events of one sort a task may cause. The rest are counted as
// lost, by verdict and reason.
const (
	eventsPerSecond = 50
	eventBurst      = 2000
)

// Likewise for events that are recorded, which wait their turn and are never lost.
const (
	recordsPerSecond = 200
	recordBurst      = 10_000
)

// Likewise for what a task runs. Each of those is an event of its own, and the rest are only counted.
const (
	execsPerSecond = 10
	execBurst      = 20_000
)

// window is how long repeats of an event are gathered before they are written.
const window = 2 * time.Second

// A Coalescer logs the first of an event at once, and its repeats as one event
// with a count. It is safe for concurrent use.
type Coalescer struct {
	log *Log

	mu     sync.Mutex
	byTask map[string]map[sort]*quota
	timer  *time.Timer
	closed bool
}

// Each sort has a quota of its own, so that no flood hides a refusal of another kind.
type sort struct {
	kind              event.Kind
	allowed, recorded bool
	act               event.Reason // of an exec event
}

type quota struct {
	limiter *rate.Limiter
	repeats map[repeatKey]*event.Event // nil while there has been none
	entries map[repeatKey]*entry       // the latest that stands for each of the recorded events in repeats
}

type repeatKey struct {
	kind             event.Kind
	verdict          event.Verdict
	reason           event.Reason
	policy, exe      string
	detail, baseline string
	destination      event.Destination
	file             event.File
	request          event.Request
}

func keyOf(e *event.Event) repeatKey {
	key := repeatKey{kind: e.Kind, verdict: e.Verdict, reason: e.Reason, detail: e.Detail, baseline: e.Baseline}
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

// NewCoalescer returns a coalescer in front of a log.
func NewCoalescer(log *Log) *Coalescer {
	return &Coalescer{log: log, byTask: map[string]map[sort]*quota{}}
}

func (c *Coalescer) quotaFor(e *event.Event, recorded bool) *quota {
	if c.timer == nil && !c.closed {
		c.timer = time.AfterFunc(window, c.tick)
	}
	var task string
	if e.Task != nil {
		task = e.Task.ID
	}
	if c.byTask[task] == nil {
		c.byTask[task] = map[sort]*quota{}
	}
	quotas, s := c.byTask[task], sort{kind: e.Kind, allowed: e.Verdict == event.Allowed, recorded: recorded}
	if e.Kind == event.KindExec { // a build's files must not hide a hook
		s.act, s.allowed = e.Reason, e.File == nil || e.File.Use == ""
	}
	switch {
	case quotas[s] != nil:
	case recorded:
		quotas[s] = &quota{rate.NewLimiter(recordsPerSecond, recordBurst), map[repeatKey]*event.Event{}, map[repeatKey]*entry{}}
	case e.Kind == event.KindExec:
		quotas[s] = &quota{rate.NewLimiter(execsPerSecond, execBurst), map[repeatKey]*event.Event{}, nil}
	default:
		quotas[s] = &quota{rate.NewLimiter(eventsPerSecond, eventBurst), map[repeatKey]*event.Event{}, nil}
	}
	return quotas[s]
}

// Add logs an event that a task can cause at will. It never waits for the disk.
func (c *Coalescer) Add(e event.Event) {
	c.log.observe(&e)
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.quotaFor(&e, false)
	if e.Kind == event.KindExec {
		if e.Process != nil && c.log.queue.length() < roomForExecs && q.limiter.Allow() {
			c.log.join(e)
		} else {
			q.fold(repeatKey{kind: event.KindLost}, event.Event{Kind: e.Kind, Reason: e.Reason, Count: e.Count, Task: e.Task})
		}
		return
	}
	key := keyOf(&e)
	if _, seen := q.repeats[key]; !seen {
		if q.limiter.Allow() {
			q.repeats[key] = nil
			c.log.appendSeen(e)
			return
		}
		e = event.Event{Kind: event.KindLost, Verdict: e.Verdict, Reason: e.Reason, Count: e.Count, Task: e.Task, Bytes: e.Bytes}
		key = keyOf(&e)
	}
	q.fold(key, e)
}

// Record is Add that returns once the event, or one that it repeats, is in the log's file.
func (c *Coalescer) Record(ctx context.Context, e event.Event) error {
	key := keyOf(&e)
	latest := c.record(key, e)
	for ; latest == overQuota; latest = c.record(key, e) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
	if !c.log.isWritten(latest) {
		return errors.New("the log cannot be written")
	}
	c.log.observe(&e)
	return nil
}

var overQuota = new(entry)

// record returns the entry that stands for an event.
func (c *Coalescer) record(key repeatKey, e event.Event) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.quotaFor(&e, true)
	switch latest := q.entries[key]; {
	case latest != nil && !latest.hasFailed():
		q.fold(key, e)
	case !q.limiter.Allow():
		return overQuota
	default:
		q.repeats[key], q.entries[key] = nil, c.log.join(e)
	}
	return q.entries[key]
}

func (q *quota) fold(key repeatKey, e event.Event) {
	sum := q.repeats[key]
	if sum == nil {
		q.repeats[key] = &e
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

func (c *Coalescer) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for task, quotas := range c.byTask {
		c.write(quotas)
		maps.DeleteFunc(quotas, func(_ sort, q *quota) bool {
			return len(q.repeats) == 0 && q.limiter.Tokens() >= float64(q.limiter.Burst())
		})
		if len(quotas) == 0 {
			delete(c.byTask, task)
		}
	}
	c.timer = nil
	if len(c.byTask) > 0 && !c.closed {
		c.timer = time.AfterFunc(window, c.tick)
	}
}

// write logs a task's repeats so far. An event that goes on repeating stays coalesced.
func (c *Coalescer) write(quotas map[sort]*quota) {
	for _, q := range quotas {
		for key, sum := range q.repeats {
			if sum == nil {
				delete(q.repeats, key)
				delete(q.entries, key)
				continue
			}
			q.repeats[key] = nil
			// Many events that each repeat must not fill the disk either.
			if key.kind != event.KindLost {
				q.limiter.Reserve()
			}
			if joined := c.log.join(*sum); q.entries != nil {
				q.entries[key] = joined // so that a log which has since failed is noticed
			}
		}
		if q.limiter.Tokens() < 0 {
			clear(q.repeats)
			clear(q.entries)
		}
	}
}

// Flush logs the repeats of a task that has ended.
func (c *Coalescer) Flush(task string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.write(c.byTask[task])
	delete(c.byTask, task)
}

// FlushAll logs the repeats so far, of every task.
func (c *Coalescer) FlushAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, quotas := range c.byTask {
		c.write(quotas)
	}
}

// Close logs all repeats.
func (c *Coalescer) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.tick()
}
