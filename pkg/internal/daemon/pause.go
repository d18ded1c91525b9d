package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/transport/firewall"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/internal/task"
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
	record := &store.Task{Key: kernel.Node}
	if p.Task != "" {
		if record, err = findTask(l, p.Task); err != nil {
			return paused, err
		}
	}
	e, err := task.Switch(pauses, record.Key, p, resume)
	if err == nil {
		err = pauses.Apply()
	}
	// Nobody reads the queue. Without the table, a paused task's questions go by
	// it, and BPF still refuses every other task's. A daemon puts it back.
	if err == nil && !resume && p.Only != client.FeatureHandoff {
		err = errors.Join(firewall.Remove(l.Name), kernel.StopHandovers(l.Pins()), removeTasksTables(l))
	}
	if err != nil {
		return paused, err
	}
	if e.Actor = actorOf(int32(os.Getpid()), uint32(os.Getuid())); p.Task != "" {
		e.Task = record.Subject()
	}
	if err := logAlone(l, e); err != nil {
		return paused, fmt.Errorf("it is done, but not logged: %w", err)
	}
	return task.Until(pauses.Of(record.Key)), nil
}

// removeTasksTables does nothing while a daemon that is stuck has the store.
func removeTasksTables(l layout.Layout) error {
	s, err := store.Open(l.Store())
	if err != nil {
		slog.Warn("lookups in a container with a resolver of its own wait for the daemon (kill it, and pause again)")
		return nil
	}
	defer s.Close()
	live, err := s.Live()
	for _, record := range live {
		err = errors.Join(err, task.RemoveTables(l.Name, record))
	}
	return err
}

func findTask(l layout.Layout, id string) (*store.Task, error) {
	s, err := store.Open(l.Store())
	if err != nil {
		return nil, fmt.Errorf("the daemon neither answers nor lets go of its tasks' names (kill it, or leave out --task): %w", err)
	}
	defer s.Close()
	live, err := s.Live()
	if i := slices.IndexFunc(live, func(t *store.Task) bool { return t.ID == id && t.State != client.Detached }); i >= 0 {
		return live[i], nil
	}
	return nil, cmp.Or[error](err, &client.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("no task named %.140q is running", id)})
}
