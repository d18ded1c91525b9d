package task

import (
	"slices"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

// maxViewed is how many of a task's processes a View has.
const maxViewed = 1024

// A View is a live task as it was at one moment, for work that must not hold it up.
type View struct {
	*client.Task
	Record    *store.Task
	Processes []int32 // in its cgroups
	Frozen    bool
}

// View looks at a task on behalf of an actor.
func (r *Registry) View(id string, actor *event.Actor) (v View, err error) {
	v.Task, err = r.with(id, actor, func(t *task) error {
		v.Record, v.Frozen = t.record, t.isFrozen()
		return t.eachCgroup(func(g *cgroup.Group) error {
			v.Processes = append(v.Processes, cgroup.Processes(g.Path, maxViewed-len(v.Processes))...)
			return nil
		})
	})
	slices.Sort(v.Processes)
	return v, err
}
