package task

import (
	"slices"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

// maxViewed is how many of a task's processes a View has.
const maxViewed = 1024

// A View is a live task as it was at one moment, for work that must not hold it up.
type View struct {
	*client.Task
	Record    *state.Task
	Processes []int32 // in its cgroups
	Frozen    bool
}

// View looks at a task on behalf of an actor.
func (r *Registry) View(id string, actor *event.Actor) (v View, err error) {
	t, err := r.find(id, actor)
	if err != nil {
		return v, err
	}
	v = View{Task: t.describe(), Record: t.status.Load().record, Frozen: t.isFrozen()}
	err = t.enforcer.EachCgroup(v.Record, func(g *cgroup.Group) error {
		v.Processes = append(v.Processes, cgroup.Processes(g.Path, maxViewed-len(v.Processes))...)
		return nil
	})
	slices.Sort(v.Processes)
	return v, err
}

func (t *task) isFrozen() (frozen bool) {
	_ = t.enforcer.EachCgroup(t.want.Load().record, func(g *cgroup.Group) error { // it is only for a warning
		is, err := g.Frozen()
		frozen = frozen || is
		return err
	})
	return frozen
}
