package task

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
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
func Switch(pauses *kernel.Pauses, key uint32, p client.Pause, resume bool) (event.Event, error) {
	e := event.Event{Kind: event.KindAdmin, Reason: event.ReasonResumed, Count: 1, Detail: cmp.Or(p.Only, "egress and handoff")}
	length, keys, until := time.Duration(p.For), []uint32{key}, uint32(0)
	var err error
	switch {
	case p.Only != "" && p.Only != client.FeatureEgress && p.Only != client.FeatureHandoff:
		err = refusal(http.StatusBadRequest, "%.40q cannot be paused (valid: egress, handoff)", p.Only)
	case resume && key == kernel.Node:
		keys, err = pauses.Keys()
	case resume:
	case length <= 0 || length > maxPause:
		err = refusal(http.StatusBadRequest, "a pause needs a length of up to 30 days")
	case strings.TrimSpace(p.Reason) == "" || len(p.Reason) > 1024:
		err = refusal(http.StatusBadRequest, "a pause needs a reason of up to 1 KiB, for the log")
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
	r.pausing.Lock()
	defer r.pausing.Unlock()
	if p.Task != "" {
		described, err := r.withRunning(p.Task, actor, func(t *task) error {
			e, err := Switch(r.Pauses, t.record.Key, p, resume)
			if e.Actor = actor; err != nil {
				return err
			}
			t.log(e)
			return t.followPause()
		})
		if err != nil {
			return client.Paused{}, err
		}
		return described.Paused, nil
	}
	if actor.UID != 0 {
		return client.Paused{}, refusal(http.StatusForbidden, "only root may pause or resume the whole node (name a task of your own, or use sudo)")
	}
	e, err := Switch(r.Pauses, kernel.Node, p, resume)
	if e.Actor = actor; err != nil {
		return client.Paused{}, err
	}
	r.Log.Append(e)
	for _, t := range r.live() {
		if t.mu.Lock(); !t.ended {
			err = errors.Join(err, t.followPause())
		}
		t.mu.Unlock()
	}
	return Until(r.Pauses.Own(kernel.Node)), err
}

// followPause brings the task's egress into line with a pause that has begun or ended.
func (t *task) followPause() error {
	until := t.registry.Pauses.Of(t.record.Key).Egress
	if t.record.State != "" || until == t.pausedUntil && t.paused == (kernel.NowSeconds() < until) {
		return nil
	}
	return t.change(t.record)
}

// watchPauses logs the end of each pause. The kernel ends it by itself.
func (r *Registry) watchPauses() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-r.stop:
			return
		case <-tick.C:
		}
		r.pausing.Lock()
		keys, _ := r.Pauses.Keys() // there is always another tick
		for _, key := range keys {
			pause := r.Pauses.Own(key)
			if Until(pause) == (client.Paused{}) && r.Pauses.Set(key, kernel.Pause{}) == nil && pause != kernel.Exempt {
				r.Log.Append(event.Event{Kind: event.KindAdmin, Reason: event.ReasonResumed, Count: 1, Task: r.Writer(key), Detail: "its time is up"})
			}
		}
		r.pausing.Unlock()
	}
}
