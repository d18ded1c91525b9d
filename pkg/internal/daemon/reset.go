package daemon

import (
	"errors"
	"fmt"
	"os"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/daemon/api"
	"github.com/seamwall/seamwall/pkg/internal/egress"
	"github.com/seamwall/seamwall/pkg/internal/egress/transport/firewall"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/task/enforce"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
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
	if err := errors.Join(err, os.RemoveAll(l.DefaultPolicy()), clearKernel(l)); err != nil {
		return tasks, err
	}
	log, err := eventlog.Open(eventlog.Options{Layout: l})
	if err != nil {
		return tasks, fmt.Errorf("the reset is done, but not logged: %w", err)
	}
	log.Append(event.Event{Kind: event.KindAdmin, Reason: event.ReasonReset, Count: 1, Actor: api.ActorOf(int32(os.Getpid()), uint32(os.Getuid()))})
	return tasks, log.Close()
}

func releaseAttached(l layout.Layout) (released int, err error) {
	err = withTasks(l, func(tasks []*state.Task, stored *state.Stored) (err error) {
		for _, record := range tasks {
			if record.Attached == nil {
				continue
			}
			failed := enforce.Release(l.Name, record)
			if err = errors.Join(err, failed); failed != nil {
				continue
			}
			if record.BootID, released = "", released+1; stored != nil { // so that the next daemon ends it
				stored.Put(record)
			}
		}
		return err
	})
	return released, err
}

func clearKernel(l layout.Layout) error {
	if _, err := cgroup.Mount(); err == nil {
		if err := cgroup.Destroy("/" + l.Name); err != nil {
			return err
		}
	}
	return errors.Join(enforce.ReleaseLinks(l.Name), firewall.Remove(l.Name), egress.RemoveRoutes(), kernel.Remove(l.Pins()), l.RemovePins())
}
