package task

import (
	"errors"

	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

// prune drops the parts that are gone, and ends a task that has none left.
func (t *task) prune() {
	if !t.ended {
		t.pruneCgroups()
	}
	if !t.ended && t.record.Attached != nil {
		t.drop(func(store.Cgroup) bool { return false }, func(link store.Link) bool {
			_, err := network.Tagged(link.Index, t.tag(link.Index))
			return errors.Is(err, network.ErrNoLink)
		})
	}
}

// pruneCgroups is prune for the cgroups, and ends a container with its last process.
func (t *task) pruneCgroups() {
	a := t.record.Attached
	if a == nil {
		return
	}
	gone, anyRuns := map[uint64]bool{}, false
	for _, c := range a.Cgroups {
		var runs bool
		exists, err := cgroup.With(c.Path, c.ID, func(g *cgroup.Group) (err error) {
			runs, err = g.Populated()
			return err
		})
		gone[c.ID], anyRuns = !exists, anyRuns || runs || err != nil
	}
	if a.Container && !anyRuns && len(a.Cgroups) > 0 {
		if t.record.Pod != nil { // its cgroup outlasts it, and no record would be left to release that by
			t.logFailure("release a pod's cgroup", releaseParts(t.registry.instance(), t.record.Key, &store.Attachment{Cgroups: a.Cgroups}))
		}
		t.logFailure("end a task", errors.Join(t.guard.LeaveNamespaces(), t.finish("its container has exited")))
		return
	}
	t.drop(func(c store.Cgroup) bool { return gone[c.ID] }, func(store.Link) bool { return false })
}

func (t *task) drop(cgroupGoes func(store.Cgroup) bool, linkGoes func(store.Link) bool) {
	kept, gone := t.record.Attached.Clone(), new(store.Attachment)
	kept.Cgroups, gone.Cgroups = partition(kept.Cgroups, cgroupGoes)
	kept.Links, gone.Links = partition(kept.Links, linkGoes)
	if len(gone.Cgroups)+len(gone.Links) == 0 && len(kept.Cgroups)+len(kept.Links) > 0 {
		return
	}
	var err error
	if len(kept.Cgroups) == 0 {
		err = t.guard.LeaveNamespaces()
	}
	if len(kept.Cgroups)+len(kept.Links) == 0 {
		err = errors.Join(err, t.finish("nothing of it is left"))
	} else {
		err = errors.Join(err, t.setParts(kept), t.forget(gone))
	}
	t.logFailure("drop what is gone of a task", err)
}

// setParts holds even if it cannot be stored.
func (t *task) setParts(a *store.Attachment) error {
	next := *t.record
	next.Attached = a
	t.publish(&next)
	return t.registry.Store.Update(&next)
}

func partition[T any](all []T, isOut func(T) bool) (in, out []T) {
	for _, item := range all {
		if isOut(item) {
			out = append(out, item)
		} else {
			in = append(in, item)
		}
	}
	return in, out
}
