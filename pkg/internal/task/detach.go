package task

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
)

func errQuarantined(id string) error {
	return refusal(http.StatusConflict, "task %s is quarantined (seamwall quarantine --lift %s lets it run again)", id, id)
}

// setState cuts the task off, or puts it under its policy again. A full disk cannot prevent a cut.
func (t *task) setState(state client.State) error {
	r, next := t.registry, *t.record
	next.State = state
	r.Egress.Flush() // while its refusals still have the earlier reason
	if state == "" {
		return t.change(&next)
	}
	stored := r.Store.Update(&next)
	t.publish(&next)
	if err := t.change(&next); err != nil {
		return err
	}
	if stored != nil {
		return fmt.Errorf("the task is cut off, but only until the daemon restarts: %w", stored)
	}
	return nil
}

// Quarantine cuts a task off and freezes it, or lifts that.
func (r *Registry) Quarantine(id string, lift bool, actor *event.Actor) (*client.Task, error) {
	return r.with(id, actor, func(t *task) error {
		was, e := t.record.State, event.Event{Kind: event.KindAdmin, Reason: event.ReasonQuarantined, Actor: actor}
		var err error
		switch {
		case !lift:
			err = errors.Join(t.setState(client.Quarantined), t.eachCgroup((*cgroup.Group).Freeze))
		case was == client.Quarantined:
			e.Reason, err = event.ReasonLifted, t.setState("")
		}
		if lift && err == nil { // it may be frozen from before it was attached again
			err = t.eachCgroup((*cgroup.Group).Thaw)
		}
		if t.record.State != was {
			t.log(e)
		}
		return err
	})
}

// Retire ends a task so that another can take its parts, which are cut off until then.
func (r *Registry) Retire(id, why string) error {
	r.attaching.Lock()
	defer r.attaching.Unlock()
	_, err := r.withRunning(id, nil, func(t *task) error { return t.detach(why, nil) })
	return err
}

// Detach ends a task and kills nothing. To release also applies to a task that is detached already.
func (r *Registry) Detach(id string, how client.Detachment, actor *event.Actor) (described *client.Task, err error) {
	r.attaching.Lock()
	defer r.attaching.Unlock()
	var warnings []string // in place of those about a task that runs
	defer func() {
		if described != nil {
			described.Warnings = warnings
		}
	}()
	apply := func(t *task) error {
		if how.Release {
			return t.releaseAll(actor)
		}
		if t.isFrozen() {
			warnings = []string{"it stays frozen (to thaw it under a policy, attach it again and lift its quarantine)"}
		}
		return t.detach("it was detached", actor)
	}
	if r.named(id) != nil {
		return r.with(id, actor, apply)
	}
	for _, t := range r.live() {
		if t.mu.Lock(); t.record.ID == id && !t.ended {
			err = errors.Join(err, apply(t))
			described = t.describe()
		}
		t.mu.Unlock()
	}
	if described == nil {
		return nil, refusal(http.StatusNotFound, "no task named %.140q is running or detached", id)
	}
	return described, err
}

func (t *task) detach(why string, actor *event.Actor) error {
	if t.record.State == client.Detached {
		return nil
	}
	t.logEnd(why, actor)
	t.registry.unlist(t)
	return t.setState(client.Detached)
}

// releaseAll leaves what runs of the task unenforced.
func (t *task) releaseAll(actor *event.Actor) error {
	a := t.record.Attached
	if a == nil {
		return refusal(http.StatusConflict, "task %s is one that Seamwall started, and runs only under it (stop its command instead)", t.record.ID)
	}
	// Its rules stay as they are until its programs have gone, so that no open flow is cut.
	t.logEnd("it was detached", actor)
	if err := releaseParts(t.registry.instance(), t.record.Key, a); err != nil {
		return errors.Join(err, t.addParts(a, false))
	}
	err := errors.Join(t.guard.LeaveNamespaces(), t.forget(a))
	if t.record.State != "" {
		err = errors.Join(err, t.eachCgroup((*cgroup.Group).Thaw))
	}
	t.log(event.Event{Kind: event.KindAdmin, Reason: event.ReasonReleased, Actor: actor, Detail: partsText(a)})
	next := *t.record
	next.State = client.Detached
	t.publish(&next)
	return errors.Join(err, t.finish(""))
}
