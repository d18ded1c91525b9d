// Package handoff is the daemon's half of the guard on files that tasks wrote.
// The kernel marks and refuses by itself; this explains and approves.
package handoff

import (
	"log/slog"
	"sync"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

var uses = map[kernel.Uses]policy.Use{kernel.UseExec: policy.UseExec, kernel.UseLibrary: policy.UseLibrary}

// A Guard reports handoffs and answers for marked files.
type Guard struct {
	kernel   *kernel.Handoff
	writer   func(key uint32) *event.Task
	attempts *kernel.Ring[kernel.Attempt]
	done     sync.WaitGroup
}

// Start reports attempts, beginning with those made while no daemon ran.
func Start(k *kernel.Handoff, writer func(key uint32) *event.Task, emit func(event.Event)) (*Guard, error) {
	attempts, err := k.Attempts()
	if err != nil {
		return nil, err
	}
	g := &Guard{kernel: k, writer: writer, attempts: attempts}
	g.done.Go(func() {
		err := attempts.Each(func(a kernel.Attempt) {
			emit(g.describe(a))
			// An attempt is lost only when the stream is full, so there is always one to notice it at.
			if lost, err := k.TakeLost(); err == nil && lost > 0 {
				emit(event.Event{Kind: event.KindLost, Reason: event.ReasonMarked, Count: lost})
			}
		})
		if err != nil {
			slog.Error("read handoffs", "error", err)
		}
	})
	return g, nil
}

func (g *Guard) describe(a kernel.Attempt) event.Event {
	e := event.Event{
		Kind: event.KindHandoff, Verdict: event.Audited, Reason: event.ReasonMarked, Count: 1,
		Task: g.writer(a.Task), Process: a.Process, File: &event.File{Path: a.Path, Use: string(uses[a.Use])},
	}
	if a.Refused {
		e.Verdict = event.Denied
	}
	if a.Use == 0 {
		e.Kind, e.Reason, e.Detail = event.KindLimit, event.ReasonQuota, "marked files on this node"
	}
	return e
}

// Close stops reporting. The kernel goes on refusing.
func (g *Guard) Close() error {
	defer g.done.Wait()
	return g.attempts.Close()
}
