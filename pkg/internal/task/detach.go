package task

import (
	"errors"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/fault"
)

// End kills a task's processes and logs all that it has done. Its ID is then free for another.
func (r *Registry) End(id string, actor *event.Actor) (*client.Task, error) {
	if life := r.dormant(id, actor); life != nil && life.Quarantined {
		return nil, errQuarantined(id)
	} else if life != nil {
		return r.endLife(id, life, actor)
	}
	var wasAttached bool
	described, err := r.command(id, actor, 0, func(d *desired) error {
		if err := d.mustRun(); err != nil {
			return err
		}
		wasAttached = d.record.Attached != nil
		return d.terminate("", r.host.Now())
	})
	if wasAttached && err == nil {
		r.closeLife(id)
	}
	return described, err
}

// Retire ends a task so that another can take its cgroups and links, which are cut off until then.
func (r *Registry) Retire(id, why string) error {
	_, err := r.command(id, nil, 0, func(d *desired) error {
		if err := d.mustRun(); err != nil {
			return err
		}
		return d.enter(detached, why, nil)
	})
	return err
}

// Detach ends a task for good, and kills nothing. To release also applies to a task that is detached already.
func (r *Registry) Detach(id string, how client.Detachment, actor *event.Actor) (described *client.Task, err error) {
	life, tasks := r.dormant(id, actor), r.detachedAs(id)
	if t, absent := r.find(id, actor); absent == nil {
		tasks = []*task{t}
	} else if len(tasks) == 0 && life != nil {
		return r.endLife(id, life, actor)
	} else if len(tasks) == 0 {
		return nil, fault.NotFound.Errorf("no task named %.140q is running or detached", id)
	}
	for _, t := range tasks {
		err = errors.Join(err, t.change(stored, func(d *desired) error {
			if !how.Release {
				return d.enter(detached, "it was detached", actor)
			} else if d.record.Attached == nil {
				return fault.Conflict.Errorf("task %s is one that Seamwall started, and runs only under it (stop its command instead)", id)
			}
			return d.release(actor)
		}))
		if err == nil && t.want.Load().record.Attached != nil {
			r.closeLife(id)
		}
		described = t.describe()
		described.State, described.Warnings = client.Detached, nil
		if !how.Release && t.isFrozen() {
			described.Warnings = []string{"it stays frozen (to thaw it under a policy, attach it again and lift its quarantine)"}
		}
	}
	return described, err
}

// release leaves what runs of the task unenforced.
func (d *desired) release(actor *event.Actor) error {
	if d.record.State != "" {
		d.send(thaw)
	}
	err := d.enter(ended, "it was detached", actor)
	d.record.Released, d.actor = true, actor
	return err
}
