package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

// logAlone logs an event or, if a daemon holds the log and is stuck, leaves it for that one or the next.
func logAlone(l layout.Layout, e event.Event) error {
	lock, err := lockInstance(l)
	if errors.As(err, new(*RunningError)) {
		e.Detail += " (at " + time.Now().UTC().Format(time.RFC3339) + ")"
		line, _ := json.Marshal(e) // no field of an event can fail to encode
		name := fmt.Sprintf("%s/%d", l.Unlogged(), time.Now().UnixNano())
		return errors.Join(os.MkdirAll(l.Unlogged(), 0o700), os.WriteFile(name, line, 0o600), os.Rename(name, name+".json"))
	} else if err != nil {
		return err
	}
	defer lock.release()
	log, err := eventlog.Open(eventlog.Options{Layout: l})
	if err != nil {
		return err
	}
	log.Append(e)
	return log.Close()
}

// collectUnlogged logs what logAlone has left, until the context ends.
func (n *node) collectUnlogged(ctx context.Context, l layout.Layout) {
	for {
		entries, _ := os.ReadDir(l.Unlogged()) // mostly absent
		for _, entry := range entries {
			var e event.Event
			name := filepath.Join(l.Unlogged(), entry.Name())
			if line, err := os.ReadFile(name); filepath.Ext(name) == ".json" && err == nil && json.Unmarshal(line, &e) == nil && os.Remove(name) == nil {
				n.Log.Append(e)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

// Sign signs the log of an instance that has no daemon, unless one has just started.
func Sign(l layout.Layout) error {
	if err := l.Make(); err != nil {
		return err
	}
	lock, err := lockInstance(l)
	if errors.As(err, new(*RunningError)) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.release()
	log, err := eventlog.Open(eventlog.Options{Layout: l})
	if err != nil {
		return err
	}
	return log.Close()
}
