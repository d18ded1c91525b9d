package task

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

// watch follows pauses and grants, and ends the task when its owner has gone or its
// TTL has passed. The kernel cuts its traffic at the TTL by itself, so a second's
// delay here lets nothing out.
func (t *task) watch() {
	t.registry.work.Go(func() {
		tick := time.NewTicker(time.Second)
		defer tick.Stop()
		for reported := false; ; {
			select {
			case <-t.registry.stop:
				return
			case <-tick.C:
			}
			if t.check(&reported) {
				return
			}
		}
	})
}

// check reports whether the task has ended.
func (t *task) check(reportedTTL *bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mayLackLinks {
		t.mayLackLinks = false
		t.prune()
	} else if !t.ended {
		t.pruneCgroups()
	}
	if t.ended {
		return true
	}
	if err := errors.Join(t.followPause(), t.expireGrants()); err != nil {
		slog.Error("update a task", "task", t.record.ID, "error", err)
	}
	var why string
	if t.isPastTTL() {
		why = "its TTL passed"
	} else if t.expired() && t.record.State == "" && !*reportedTTL {
		*reportedTTL = true
		t.log(event.Event{Kind: event.KindLimit, Verdict: event.Audited, Reason: event.ReasonTTL})
	}
	if t.record.Attached == nil && t.record.State != client.Quarantined && t.ownerHasGone() {
		why = "the process that started it has exited"
	}
	if why != "" {
		if err := t.end(why); err != nil {
			slog.Error("end a task", "task", t.record.ID, "error", err)
		}
	}
	return t.ended
}

// ownerHasGone wants a definite answer: the daemon may just be out of descriptors.
func (t *task) ownerHasGone() bool {
	birth, err := BirthOf(t.record.OwnerPID)
	return errors.Is(err, os.ErrNotExist) || err == nil && birth != t.record.OwnerBirth
}

// isPastTTL reports whether the TTL is to end the task.
func (t *task) isPastTTL() bool {
	return t.expired() && t.record.Policy.Spec.Mode != policy.Audit && !t.paused && t.record.State == ""
}

func (t *task) expired() bool {
	ttl := t.record.Policy.Spec.TTL
	return ttl > 0 && kernel.Now() >= t.record.StartedBoot+uint64(ttl)
}

// BirthOf returns when a running process started, in the kernel's ticks.
func BirthOf(pid int32) (string, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "", err
	}
	// The name before these fields may hold anything, so count from its end.
	const state, startTime = 0, 19
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startTime || string(fields[state]) == "Z" {
		return "", os.ErrNotExist
	}
	return string(fields[startTime]), nil
}
