package daemon

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/daemon/api"
	"github.com/seamwall/seamwall/pkg/internal/egress/transport/firewall"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/task"
	"github.com/seamwall/seamwall/pkg/internal/task/enforce"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

// Switch starts or ends a pause where no daemon answers, and returns the one that then holds.
func Switch(l layout.Layout, p client.Pause, resume bool) (paused client.Paused, err error) {
	pauses, err := kernel.OpenPauses(l.Pins())
	if errors.Is(err, os.ErrNotExist) {
		return paused, errors.New("nothing is enforced: no daemon has run since the last boot or reset")
	} else if err != nil {
		return paused, err
	}
	defer pauses.Close()
	var tasks []*state.Task
	if err := withTasks(l, func(all []*state.Task, _ *state.Stored) error { tasks = all; return nil }); err != nil {
		return paused, err
	}
	record := &state.Task{Key: kernel.Node}
	if p.Task != "" {
		i := slices.IndexFunc(tasks, func(t *state.Task) bool { return t.ID == p.Task && t.State != client.Detached })
		if i < 0 {
			return paused, fault.NotFound.Errorf("no task named %.140q is running", p.Task)
		}
		record = tasks[i]
	}
	e, err := task.Switch(pauses, record.Key, p, resume)
	if err == nil {
		err = pauses.Apply()
	}
	// Nobody reads the queue. Without the table, a paused task's questions go by
	// it, and BPF still refuses every other task's. A daemon puts it back.
	if err == nil && !resume && p.Only != client.FeatureHandoff {
		err = errors.Join(firewall.Remove(l.Name), kernel.StopHandovers(l.Pins()))
		for _, t := range tasks {
			err = errors.Join(err, enforce.RemoveTables(l.Name, t))
		}
	}
	if err != nil {
		return paused, err
	}
	if e.Actor = api.ActorOf(int32(os.Getpid()), uint32(os.Getuid())); p.Task != "" {
		e.Task = record.Subject()
	}
	if err := logAlone(l, e); err != nil {
		return paused, fmt.Errorf("it is done, but not logged: %w", err)
	}
	return task.Until(pauses.Of(record.Key)), nil
}
