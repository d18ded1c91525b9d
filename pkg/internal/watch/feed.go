package watch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
)

const (
	maxRefusals = 200 // distinct ones; a task that has most loses its oldest
	maxFiles    = 2000
	pollEvery   = 250 * time.Millisecond
	patience    = 10 * time.Second
)

// A feed holds the latest that the daemon has said. The view looks at it on each tick, so no flood of events can delay a key.
type feed struct {
	Options
	again chan struct{} // asks for a review now

	mu       sync.Mutex
	fault    error
	tasks    []client.Task
	asks     []client.Ask
	files    []client.File
	refusals []refusal // the newest first
}

type refusal struct {
	key   string
	last  *event.Event
	count uint64
}

func (f *feed) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

// repeat takes a function that says how long to wait for its next turn.
func repeat(ctx context.Context, wake <-chan struct{}, turn func() time.Duration) {
	for ctx.Err() == nil {
		select {
		case <-time.After(turn()):
		case <-wake:
		case <-ctx.Done():
		}
	}
}

func (f *feed) start(ctx context.Context) {
	go repeat(ctx, nil, func() time.Duration {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		began := time.Now()
		asks, err1 := f.Client.Asks(ctx)
		tasks, err2 := f.Client.Tasks(ctx)
		f.set(func() {
			if f.fault = cmp.Or(err1, err2); f.fault == nil {
				f.asks, f.tasks = asks, tasks
			}
		})
		return max(pollEvery, 5*time.Since(began))
	})
	go repeat(ctx, f.again, func() time.Duration {
		began := time.Now()
		if review, err := f.Client.Review(ctx, f.Query); err == nil { // the header says if the daemon is away
			f.set(func() { f.files = review.Files[:min(len(review.Files), maxFiles)] })
		}
		return max(time.Second, 10*time.Since(began)) // a review reads every folder that tasks have written
	})
	for _, verdict := range []event.Verdict{event.Denied, event.Audited} {
		q := client.EventQuery{Filter: event.Filter{Task: f.Query.Task, Verdict: verdict, Since: time.Now().Add(-time.Hour)}, Last: maxRefusals, Follow: true}
		go repeat(ctx, nil, func() time.Duration {
			for e, err := range f.Client.Events(ctx, q) {
				if err == nil {
					q.After, q.Last = e.Seq, 0
					f.add(e)
				}
			}
			return pollEvery
		})
	}
}

func taskOf(e *event.Event) string { return cmp.Or(e.Task, new(event.Task)).ID }

func (f *feed) add(e *event.Event) {
	if e.Verdict == event.Audited && e.File != nil && e.File.Use == "script" { // the host's every import is one
		return
	}
	r := refusal{fmt.Sprint(taskOf(e), " ", e.Verdict, " ", e.Reason, " ", describe.Target(e)), e, e.Count}
	f.mu.Lock()
	defer f.mu.Unlock()
	if at := slices.IndexFunc(f.refusals, func(other refusal) bool { return other.key == r.key }); at >= 0 {
		if r.count += f.refusals[at].count; e.Process == nil {
			e.Process = f.refusals[at].last.Process
		}
		f.refusals[at] = r // it keeps its place
		return
	}
	if f.refusals = slices.Insert(f.refusals, 0, r); len(f.refusals) <= maxRefusals {
		return
	}
	counts, oldest, most := map[string]int{}, 0, 0
	for i, r := range f.refusals {
		if counts[taskOf(r.last)]++; counts[taskOf(r.last)] >= most {
			oldest, most = i, counts[taskOf(r.last)]
		}
	}
	f.refusals = slices.Delete(f.refusals, oldest, oldest+1)
}

// items returns them by group, and why they may be out of date.
func (f *feed) items() (all []item, fault error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	running := map[string]*client.Task{}
	for i, t := range f.tasks {
		if f.Query.Task == "" || f.Query.Task == t.ID {
			running[t.ID] = &f.tasks[i]
		}
	}
	for _, a := range f.asks {
		if t := running[a.Task.ID]; t != nil {
			all = append(all, questionItem(a, t))
		}
	}
	for i := range f.files {
		all = append(all, fileItem(&f.files[i], f.Near))
	}
	for _, r := range f.refusals {
		all = append(all, refusalItem(r, running[taskOf(r.last)]))
	}
	for _, t := range f.tasks {
		if running[t.ID] != nil {
			all = append(all, taskItem(running[t.ID]))
		}
	}
	return all, f.fault
}
