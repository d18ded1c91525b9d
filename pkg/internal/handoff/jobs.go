package handoff

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// A job is a file to look at.
type job struct {
	path      string
	id        kernel.FileID // that it must have, unless zero
	kind      uint32
	hostWrote bool
}

// jobs has a queue for each task, so that one task's files never hold up another's.
type jobs struct {
	ring *kernel.Ring[kernel.Request]

	mu      sync.Mutex
	queues  map[uint32]*jobQueue
	waiters []chan struct{} // for the ring to be read
	closed  bool
	workers sync.WaitGroup
}

type jobQueue struct {
	jobs    map[job]bool
	wake    chan struct{}
	waiters []chan struct{} // for one more pass over all that it holds
}

// A retry is a job that could not be done yet. Nothing hooks close(), so a
// file that is still open for writing is looked at again and again.
type retry struct {
	since, due time.Time
}

func (g *Guard) requested(s kernel.Request) {
	logError("answer a request", g.Kernel.Answer(s.ID))
	for _, path := range g.journal.Paths(s.Device, s.Path) {
		if s.Job == kernel.JobElsewhere {
			g.notePlace(path, false)
			return
		}
		g.send(s.Task, job{path, s.ID, s.Kind, s.Job == kernel.JobHostWrote})
	}
}

// send queues a job. One that is dropped leaves its file refused, and that refusal sends it again.
func (g *Guard) send(task uint32, job job) {
	e := &g.jobs
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return
	}
	l := e.queues[task]
	if l == nil {
		l = newJobQueue()
		if e.queues == nil {
			e.queues = map[uint32]*jobQueue{}
		}
		e.queues[task] = l
		e.workers.Go(func() { g.serve(task, l) })
	}
	if len(l.jobs) < maxJobs {
		l.jobs[job] = true
	}
	l.rouse()
}

func newJobQueue() *jobQueue { return &jobQueue{jobs: map[job]bool{}, wake: make(chan struct{}, 1)} }

func (l *jobQueue) rouse() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (g *Guard) serve(task uint32, l *jobQueue) {
	e, retries := &g.jobs, map[job]retry{}
	for {
		e.mu.Lock()
		batch, waiters := l.jobs, l.waiters
		l.jobs, l.waiters = map[job]bool{}, nil
		idle := len(batch) == 0 && len(retries) == 0 || g.ctx.Err() != nil
		if idle {
			delete(e.queues, task)
		}
		e.mu.Unlock()

		next := g.pass(batch, retries, len(waiters) > 0)
		for _, waiter := range waiters {
			close(waiter)
		}
		if idle {
			return
		}
		if len(retries) > 0 {
			select {
			case <-l.wake:
			case <-time.After(time.Until(next)):
			case <-g.ctx.Done():
			}
		}
	}
}

// pass does a batch of jobs and the retries that are due, and returns when the next is.
func (g *Guard) pass(batch map[job]bool, retries map[job]retry, all bool) time.Time {
	for job := range batch {
		delete(retries, job)
	}
	for job, r := range retries {
		if all || time.Now().After(r.due) {
			batch[job] = true
		}
	}
	// A repository's own configs have shorter paths than those of its dependencies.
	for _, job := range slices.SortedFunc(maps.Keys(batch), func(a, b job) int { return len(a.path) - len(b.path) }) {
		if g.ctx.Err() != nil {
			break
		}
		r, patience := retries[job], g.look(job)
		if r.since.IsZero() {
			r.since = time.Now()
		}
		waited := time.Since(r.since)
		r.due = time.Now().Add(min(max(waited/8, time.Millisecond), time.Second))
		if retries[job] = r; waited >= patience || len(retries) > maxJobs {
			delete(retries, job)
		}
	}
	next := time.Now().Add(time.Second)
	for _, r := range retries {
		if r.due.Before(next) {
			next = r.due
		}
	}
	return next
}

func (e *jobs) caughtUp() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, waiter := range e.waiters {
		close(waiter)
	}
	e.waiters = nil
}

// catchUp waits, within a limit, until the files that tasks have written so far
// have been looked at: those of one task, or given 0, of all.
func (e *jobs) catchUp(ctx context.Context, task uint32) {
	ctx, cancel := context.WithTimeout(ctx, catchUp)
	defer cancel()
	await := func(enlist func(add func(*[]chan struct{}))) {
		var all []chan struct{}
		e.mu.Lock()
		enlist(func(waiters *[]chan struct{}) {
			all = append(all, make(chan struct{}))
			*waiters = append(*waiters, all[len(all)-1])
		})
		e.mu.Unlock()
		for _, done := range all {
			select {
			case <-done:
			case <-ctx.Done():
			}
		}
	}
	await(func(add func(*[]chan struct{})) {
		if e.ring != nil && e.ring.Flush() == nil {
			add(&e.waiters)
		}
	})
	await(func(add func(*[]chan struct{})) {
		for key, l := range e.queues {
			if task == 0 || key == task {
				add(&l.waiters)
				l.rouse()
			}
		}
	})
}

func (e *jobs) wait() {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	e.workers.Wait()
}
