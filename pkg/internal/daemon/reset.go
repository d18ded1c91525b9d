package daemon

import (
	"errors"
	"fmt"
	"os"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/egress/transport/firewall"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/internal/task"
)

// Removed counts the tasks that a reset has ended.
type Removed struct{ Killed, Released int }

// Reset stops the daemon and removes all that it put in the kernel. It kills
// the tasks that it started, which would otherwise go on unenforced, and releases
// those that were attached. The store and the log stay.
func Reset(l layout.Layout) (tasks Removed, err error) {
	if _, err := os.Stat(l.State); errors.Is(err, os.ErrNotExist) {
		return tasks, clearKernel(l)
	}
	if err := l.Make(); err != nil {
		return tasks, err
	}
	lock, err := stopDaemon(l)
	if err != nil {
		return tasks, err
	}
	defer lock.release()
	_ = os.Remove(l.Socket()) // left only by a daemon that was killed
	tasks.Killed = len(cgroup.Children("/" + l.Name))
	tasks.Released, err = releaseAttached(l)
	if err := errors.Join(err, clearKernel(l)); err != nil {
		return tasks, err
	}
	log, err := eventlog.Open(eventlog.Options{Layout: l})
	if err != nil {
		return tasks, fmt.Errorf("the reset is done, but not logged: %w", err)
	}
	log.Append(event.Event{Kind: event.KindAdmin, Reason: event.ReasonReset, Count: 1, Actor: actorOf(int32(os.Getpid()), uint32(os.Getuid()))})
	return tasks, log.Close()
}

func releaseAttached(l layout.Layout) (int, error) {
	if _, err := os.Stat(l.Store()); errors.Is(err, os.ErrNotExist) {
		return 0, nil
	}
	s, err := store.Open(l.Store())
	if err != nil {
		return 0, fmt.Errorf("attached cgroups stay cut off until they are removed: %w", err)
	}
	released, err := task.ReleaseAttached(l.Name, s)
	return released, errors.Join(err, s.Close())
}

func clearKernel(l layout.Layout) error {
	if _, err := cgroup.Mount(); err == nil {
		if err := cgroup.Destroy("/" + l.Name); err != nil {
			return err
		}
	}
	return errors.Join(task.ReleaseLinks(l.Name), firewall.Remove(l.Name), network.Unclaim(gateway.OverLink.Addr()), kernel.Remove(l.Pins()), l.RemovePins())
}
