package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// maxPause keeps a slip of the hand from leaving a node unenforced for good.
const maxPause = 30 * 24 * time.Hour

// Until returns the ends of the parts of a pause that still hold.
func Until(p kernel.Pause) client.Paused {
	at := func(second uint32) time.Time {
		if second <= kernel.NowSeconds() {
			return time.Time{}
		}
		return time.Now().Add(time.Duration(uint64(second)*1e9 - kernel.Now())).UTC().Truncate(time.Second)
	}
	return client.Paused{Egress: at(p.Egress), Handoff: at(p.Handoff)}
}

// Switch starts or ends a pause of one task, or of kernel.Node, and returns the
// event to log. To resume the node ends the pauses of its tasks too.
func Switch(pauses Pauses, key uint32, p client.Pause, resume bool) (event.Event, error) {
	e := event.Event{Kind: event.KindAdmin, Reason: event.ReasonResumed, Count: 1, Detail: cmp.Or(p.Only, "egress and handoff")}
	length, keys, until := time.Duration(p.For), []uint32{key}, uint32(0)
	var err error
	switch {
	case p.Only != "" && p.Only != client.FeatureEgress && p.Only != client.FeatureHandoff:
		err = fault.Invalid.Errorf("%.40q cannot be paused (valid: egress, handoff)", p.Only)
	case resume && key == kernel.Node:
		keys, err = pauses.Keys()
	case resume:
	case length <= 0 || length > maxPause:
		err = fault.Invalid.Errorf("a pause needs a length of up to 30 days")
	case strings.TrimSpace(p.Reason) == "" || len(p.Reason) > 1024:
		err = fault.Invalid.Errorf("a pause needs a reason of up to 1 KiB, for the log")
	default:
		until = uint32((kernel.Now() + uint64(length) + 1e9 - 1) / 1e9)
		e.Reason, e.Detail = event.ReasonPaused, fmt.Sprintf("%s, for %s: %s", e.Detail, length, p.Reason)
	}
	var left bool
	for i := 0; i < len(keys) && err == nil; i++ {
		pause := pauses.Own(keys[i])
		if p.Only != client.FeatureHandoff {
			pause.Egress = until
		}
		if p.Only != client.FeatureEgress {
			pause.Handoff = until
		}
		left, err = left || Until(pause) != (client.Paused{}), pauses.Set(keys[i], pause)
	}
	if resume && p.Only != "" && !left {
		e.Detail += ", and nothing is paused now"
	}
	return e, err
}

// Pause starts or ends a pause, and returns the one that then holds.
func (r *Registry) Pause(p client.Pause, resume bool, actor *event.Actor) (client.Paused, error) {
	key, subject := uint32(kernel.Node), (*event.Task)(nil)
	if p.Task != "" {
		t, err := r.find(p.Task, actor)
		if err == nil {
			err = t.want.Load().mustRun()
		}
		if err != nil {
			return client.Paused{}, err
		}
		key, subject = t.key, t.want.Load().settings.Subject
	} else if actor.UID != 0 {
		return client.Paused{}, fault.Forbidden.Errorf("only root may pause or resume the whole node (name a task of your own, or use sudo)")
	}
	r.pausing.Lock()
	if firm := enforced(r.baselines.of(nil)); actor.UID != 0 && !resume && p.Only != client.FeatureHandoff && len(firm) > 0 {
		r.pausing.Unlock()
		return client.Paused{}, fault.Forbidden.Errorf("only root may pause egress under baseline %q (use sudo, or --only handoff)", firm[0].Metadata.Name)
	}
	e, err := Switch(r.pauses, key, p, resume)
	if e.Actor, e.Task = actor, subject; err == nil {
		r.log.Append(e)
	}
	r.pausing.Unlock()
	// Even after a failure, as some of the pauses may have changed.
	err = errors.Join(err, r.followPauses(key))
	return Until(r.pauses.Of(key)), err
}

// followPauses brings the tasks' egress into line. It does not wait long for a task that is busy: by then that one is held, if it must be.
func (r *Registry) followPauses(key uint32) (err error) {
	var changes []*outcome
	for _, t := range r.all() {
		d, unchanged := t.propose(0, func(d *desired) error {
			if d.stage != running || key != kernel.Node && key != t.key {
				return errNoChange
			}
			return nil
		})
		if unchanged == nil {
			changes = append(changes, d.outcome)
		}
	}
	patience, cancel := context.WithTimeout(r.ctx, 5*holdAfter)
	defer cancel()
	for _, o := range changes {
		select {
		case <-o.done:
			err = errors.Join(err, o.rules)
		case <-patience.Done():
		}
	}
	return err
}

// watchPauses logs the end of each pause. The kernel ends it by itself.
func (r *Registry) watchPauses() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-tick.C:
		}
		r.pausing.Lock()
		keys, _ := r.pauses.Keys() // there is always another tick
		for _, key := range keys {
			pause := r.pauses.Own(key)
			if Until(pause) == (client.Paused{}) && r.pauses.Set(key, kernel.Pause{}) == nil && pause != kernel.Exempt {
				r.log.Append(event.Event{Kind: event.KindAdmin, Reason: event.ReasonResumed, Count: 1, Task: r.Writer(key), Detail: "its time is up"})
			}
		}
		r.pausing.Unlock()
	}
}
