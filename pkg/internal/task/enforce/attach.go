package enforce

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/internal/task/survey"
)

// Attach puts the programs on what a record names and does not have them yet. With
// again, it does so on all of it, as another task may have had some for a moment.
func (t *Task) Attach(record *state.Task, again bool) error {
	a := record.Attached
	if a == nil {
		return t.attachOwn()
	}
	if again {
		t.held = new(state.Attachment)
	}
	// The links come first, as a cgroup's programs leave some packets to a link's.
	fresh, err := a.Without(t.ours), t.attachLinks(a)
	for _, known := range a.Namespaces {
		err = errors.Join(err, t.attachNamespace(a, known))
	}
	for _, c := range a.Without(t.held).Cgroups {
		if isFresh := slices.Contains(fresh.Cgroups, c); err == nil || !isFresh {
			err = errors.Join(err, t.attachCgroup(c, isFresh))
		}
	}
	if err != nil {
		return err
	}
	return t.removeOthersTags(fresh.Links)
}

func (t *Task) attachOwn() error {
	if t.hasOwn {
		return nil
	}
	err := cgroup.Make(t.host.CgroupOf(t.key))
	if err == nil {
		err = t.EachCgroup(&state.Task{}, func(g *cgroup.Group) error { return t.AddCgroup(g.FD(), g.ID) })
	}
	t.hasOwn = err == nil
	return err
}

// note records an attempt on a cgroup or link.
func (t *Task) note(tried *state.Attachment, err error) {
	t.mu.Lock()
	t.touched = t.touched.With(tried)
	t.mu.Unlock()
	if err == nil {
		t.ours, t.held = t.ours.With(tried), t.held.With(tried)
	}
}

func (t *Task) attachLinks(a *state.Attachment) (err error) {
	for _, link := range a.Links {
		if reflect.DeepEqual(&link, t.held.Link(link.Index)) {
			continue
		}
		failed := t.attachLink(link, !reflect.DeepEqual(&link, t.ours.Link(link.Index)))
		t.note(&state.Attachment{Links: []state.Link{link}}, failed)
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("interface %s cannot be guarded: %w", link.Name, failed))
		}
	}
	return err
}

func (t *Task) attachNamespace(a *state.Attachment, known state.Namespace) error {
	if !known.Served || len(a.Cgroups) == 0 || t.host.noNames.Load() || slices.Contains(t.held.Namespaces, known) {
		return nil
	}
	if ns, found := survey.Reopen(a, known); found {
		if err := t.AddNamespace(ns); err != nil {
			return fmt.Errorf("names cannot be checked in the task's network namespace: %w", err)
		}
	}
	t.held.Namespaces = append(t.held.Namespaces, known)
	return nil
}

// attachCgroup passes over one that is gone, unless it is fresh to the task.
func (t *Task) attachCgroup(c state.Cgroup, fresh bool) error {
	exists, err := cgroup.With(c.Path, c.ID, func(g *cgroup.Group) error { return t.AddCgroup(g.FD(), g.ID) })
	if fresh && !exists {
		err = errors.New("it has just been removed")
	}
	t.note(&state.Attachment{Cgroups: []state.Cgroup{c}}, err)
	if err != nil {
		return fmt.Errorf("cgroup %s cannot be guarded: %w", c.Path, err)
	}
	return nil
}

// Touched returns the cgroups and links that may have the task's programs.
func (t *Task) Touched() *state.Attachment {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.touched
}

// Drop gives up cgroups and links. Those that another task claims keep their programs; the rest are left unenforced.
func (t *Task) Drop(gone, claimed *state.Attachment) error {
	err := release(t.host.instance(), t.key, gone.Without(claimed))
	if err != nil {
		return err
	}
	left := t.Touched().Without(gone)
	if len(left.Cgroups) == 0 {
		err, t.held.Namespaces = t.LeaveNamespaces(), nil
	}
	for _, c := range gone.Cgroups {
		err = errors.Join(err, t.ForgetCgroup(c.ID))
	}
	for _, link := range gone.Links {
		if l, absent := network.Tagged(link.Index, t.tag(link.Index)); absent == nil {
			_ = untag(l, t.tag(link.Index)) // its next task removes what stays
		}
		err = errors.Join(err, t.ForgetLink(inKernel(link)))
	}
	if err != nil {
		return err
	}
	t.ours, t.held = t.ours.Without(gone), t.held.Without(gone)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.touched = left
	return nil
}

// Remove takes the task out of the kernel. Its cgroups keep their programs, which then pass nothing.
func (t *Task) Remove() error {
	err := t.Guard.Remove()
	for _, c := range t.Touched().Cgroups { // the guard knows none that was gone before this daemon started
		err = errors.Join(err, t.ForgetCgroup(c.ID))
	}
	return err
}

func logFailure(what string, record *state.Task, err error) {
	if err != nil {
		slog.Error(what, "task", record.ID, "error", err)
	}
}
