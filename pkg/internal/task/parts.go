package task

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"reflect"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/internal/task/survey"
)

// cgroups lists the task's cgroups, whoever made them.
func (t *task) cgroups() []store.Cgroup {
	if a := t.record.Attached; a != nil {
		return a.Cgroups
	}
	return []store.Cgroup{{Path: t.cgroupPath(), ID: t.cgroupID}}
}

// eachCgroup passes over those that are gone.
func (t *task) eachCgroup(use func(*cgroup.Group) error) (err error) {
	for _, c := range t.cgroups() {
		_, failed := cgroup.With(c.Path, c.ID, use)
		err = errors.Join(err, failed)
	}
	return err
}

func (t *task) isFrozen() (frozen bool) {
	_ = t.eachCgroup(func(g *cgroup.Group) error { // it is only for a warning
		is, err := g.Frozen()
		frozen = frozen || is
		return err
	})
	return frozen
}

// takeParts enforces the task on the parts that it did not have before. If it
// cannot, they go back to their holders, or are left as nobody's.
func (t *task) takeParts(before *store.Attachment, holders []*task) error {
	if t.record.Attached == nil {
		return nil
	}
	before, ways := before.Clone(), t.record.Attached.Clone()
	ways.Cgroups = nil
	ways.Namespaces = slices.DeleteFunc(ways.Namespaces, func(ns store.Namespace) bool { return slices.Contains(before.Namespaces, ns) })
	ways.Links = slices.DeleteFunc(ways.Links, func(link store.Link) bool { return reflect.DeepEqual(&link, before.Link(link.Index)) })
	fresh := t.record.Attached.Without(before)
	err := t.addParts(ways, true)
	if err == nil {
		err = t.addParts(&store.Attachment{Cgroups: fresh.Cgroups}, true)
	} else {
		fresh.Cgroups = nil // they have not been touched
	}
	if err == nil {
		for _, holder := range holders {
			holder.yield(fresh)
		}
		return t.removeOldTags(fresh.Links)
	}
	err, unheld := refusal(http.StatusConflict, "%v", err), fresh
	for _, holder := range holders {
		if holder.mu.Lock(); !holder.ended {
			err, unheld = errors.Join(err, holder.addParts(holder.record.Attached, false)), unheld.Without(holder.record.Attached)
		}
		holder.mu.Unlock()
	}
	return errors.Join(err, releaseParts(t.registry.instance(), t.record.Key, unheld), t.forget(fresh))
}

// takeOverParts is for those of an earlier daemon's task. One that cannot be taken over keeps that daemon's programs.
func (t *task) takeOverParts() {
	if t.record.Attached != nil {
		t.reportFault(t.addParts(t.record.Attached, false))
	}
}

// addParts does the links first, as a cgroup's programs leave some packets to a link's.
func (t *task) addParts(a *store.Attachment, fresh bool) (err error) {
	for _, link := range a.Links {
		if failed := t.addLink(link, fresh); failed != nil {
			err = errors.Join(err, fmt.Errorf("interface %s cannot be guarded: %w", link.Name, failed))
		}
	}
	for _, known := range a.Namespaces {
		if !known.Served || len(t.cgroups()) == 0 || t.registry.supported().Names != nil {
			continue
		}
		if ns, found := survey.Reopen(t.record.Attached, known); found {
			if failed := t.guard.AddNamespace(ns); failed != nil {
				err = errors.Join(err, fmt.Errorf("names cannot be checked in the task's network namespace: %w", failed))
			}
		}
	}
	for _, c := range a.Cgroups {
		exists, failed := cgroup.With(c.Path, c.ID, func(g *cgroup.Group) error { return t.guard.AddCgroup(g.FD(), g.ID) })
		if fresh && !exists {
			failed = errors.New("it has just been removed")
		}
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("cgroup %s cannot be guarded: %w", c.Path, failed))
		}
	}
	return err
}

func (t *task) forget(gone *store.Attachment) (err error) {
	for _, c := range gone.Cgroups {
		err = errors.Join(err, t.guard.ForgetCgroup(c.ID))
	}
	for _, link := range gone.Links {
		err = errors.Join(err, t.guard.ForgetLink(link.Index))
	}
	return err
}

func (t *task) logFailure(what string, err error) {
	if err != nil {
		slog.Error(what, "task", t.record.ID, "error", err)
	}
}
