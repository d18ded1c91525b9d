package task

import (
	"net/http"
	"slices"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/internal/task/survey"
)

// overlap names a part that two attachments share. It is nested if they have different cgroups, one within the other.
func overlap(held, wanted *store.Attachment) (part string, nested bool) {
	held = held.Clone()
	for _, link := range wanted.Links {
		if held.Link(link.Index) != nil {
			part = "interface " + link.Name
		}
	}
	for _, theirs := range held.Cgroups {
		for _, ours := range wanted.Cgroups {
			if theirs.Path == ours.Path {
				part = "cgroup " + theirs.Path
			} else if cgroup.Within(theirs.Path, ours.Path) || cgroup.Within(ours.Path, theirs.Path) {
				return "cgroup " + theirs.Path, true
			}
		}
	}
	return part, false
}

// holding calls use with each other task that still has some of an attachment. The caller holds attaching.
func (t *task) holding(wanted *store.Attachment, use func(other *task, part string, nested bool)) {
	for _, other := range t.registry.live() {
		record := other.published.Load()
		if other == t || record == nil || record.Attached == nil {
			continue
		}
		if part, _ := overlap(record.Attached, wanted); part == "" {
			continue
		}
		// The path or index may have been used again.
		other.mu.Lock()
		other.prune()
		if part, nested := overlap(other.record.Attached, wanted); part != "" && !other.ended {
			use(other, part, nested)
		}
		other.mu.Unlock()
	}
}

// findHolders returns the detached tasks that have some of an attachment, which no other may have.
func (t *task) findHolders(wanted *store.Attachment) (holders []*task, err error) {
	t.holding(wanted, func(other *task, part string, nested bool) {
		switch id := other.record.ID; {
		case nested:
			err = refusal(http.StatusConflict, "task %s has %s, and a cgroup includes all below it (seamwall detach --release %s frees it)", id, part, id)
		case other.record.State != client.Detached:
			err = refusal(http.StatusConflict, "task %s has %s (detach that task first, or give its ID to change it)", id, part)
		default:
			holders = append(holders, other)
		}
	})
	return holders, err
}

// vetNamesakes keeps one ID from standing for two sandboxes, of which a release could free the wrong one.
func (r *Registry) vetNamesakes(next *store.Task) (err error) {
	for _, other := range r.live() {
		if record := other.published.Load(); record == nil || record.ID != next.ID || record.Attached == nil {
			continue
		}
		other.mu.Lock()
		other.prune()
		if left := other.record.Attached.Without(next.Attached); !other.ended && len(left.Cgroups)+len(left.Links) > 0 {
			err = refusal(http.StatusConflict, "a detached task named %s still has %s (give that too, release it, or choose another ID)", next.ID, partsText(left))
		}
		other.mu.Unlock()
	}
	return err
}

// isAnothers reports whether a link is part of another task that runs.
func (t *task) isAnothers(l *network.Link) (taken bool) {
	t.holding(&store.Attachment{Links: []store.Link{{Index: l.Index}}}, func(other *task, _ string, _ bool) {
		taken = taken || other.record.State != client.Detached
	})
	return taken
}

// yield gives up the parts that another task now has.
func (t *task) yield(taken *store.Attachment) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended {
		t.drop(func(c store.Cgroup) bool { return slices.Contains(taken.Cgroups, c) }, func(link store.Link) bool { return taken.Link(link.Index) != nil })
	}
}

// Contains reports whether a process in a cgroup is inside an attached task.
func (r *Registry) Contains(pid int32, group string) bool {
	inode := network.InodeOf(pid)
	return slices.ContainsFunc(r.live(), func(t *task) bool {
		record := t.published.Load()
		if record == nil || record.Attached == nil {
			return false
		}
		a := record.Attached
		return slices.ContainsFunc(a.Cgroups, func(c store.Cgroup) bool {
			exists := false
			if cgroup.Within(group, c.Path) {
				exists, _ = cgroup.With(c.Path, c.ID, func(*cgroup.Group) error { return nil }) // in doubt, it exists
			}
			return exists
		}) || slices.ContainsFunc(a.Namespaces, func(known store.Namespace) bool {
			if known.Inode != inode || !slices.ContainsFunc(a.Links, func(link store.Link) bool { return link.Netns == known.Cookie }) {
				return false
			}
			ns, err := network.Of(pid)
			if err != nil {
				return true
			}
			defer ns.Close()
			return survey.Is(ns, known)
		})
	})
}
