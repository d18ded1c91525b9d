package task

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/egress"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/policy"
)

type task struct {
	registry *Registry
	quiet    bool
	subject  atomic.Pointer[keyedSubject]

	mu       sync.Mutex
	record   *store.Task // replaced, never changed, once the task is enforced
	guard    *egress.Guard
	cgroupID uint64
	seq      uint64
	ended    bool
}

type keyedSubject struct {
	*event.Task
	key uint32
}

func subjectOf(record *store.Task) *event.Task {
	labels := record.Labels
	if labels == nil {
		labels = map[string]string{}
	}
	return &event.Task{ID: record.ID, Policy: record.Policy.Metadata.Name, PolicyDigest: record.PolicyDigest, Labels: labels}
}

func (t *task) cgroupPath() string { return fmt.Sprintf("%s/task-%d", t.registry.Cgroup, t.record.Key) }

func (t *task) log(e event.Event) uint64 {
	if t.quiet {
		return 0
	}
	e.Task, e.Count = subjectOf(t.record), 1
	return t.registry.Log.Append(e)
}

func settingsOf(record *store.Task) (egress.Settings, error) {
	spec := &record.Policy.Spec
	evaluator, err := policy.NewEvaluator(record.Policy, record.DNS.Servers)
	k := kernel.Task{Key: record.Key, Audit: spec.Mode == policy.Audit, Budget: uint64(spec.Egress.Budget), Rate: uint64(spec.Egress.Rate)}
	if spec.TTL > 0 {
		k.Deadline = record.StartedBoot + uint64(spec.TTL)
	}
	for use, bit := range map[policy.Use]kernel.Uses{policy.UseExec: kernel.UseExec, policy.UseLibrary: kernel.UseLibrary} {
		if spec.UseMode(use) != policy.Off {
			k.Guarded |= bit
		}
		if spec.UseMode(use) == policy.Enforce {
			k.Refused |= bit
		}
	}
	return egress.Settings{Task: k, Subject: subjectOf(record), Evaluator: evaluator, Search: record.DNS.Search}, err
}

// enforce puts the task into the kernel, or takes it over there.
func (t *task) enforce() error {
	settings, err := settingsOf(t.record)
	if err != nil {
		return err
	}
	dir, id, err := cgroup.Open(t.cgroupPath())
	if err != nil {
		return err
	}
	defer dir.Close()
	t.cgroupID = id
	t.subject.Store(&keyedSubject{settings.Subject, t.record.Key})
	if t.guard, err = t.registry.Egress.Add(int(dir.Fd()), id, settings); err != nil || t.registry.Handoff == nil {
		return err
	}
	return t.registry.Handoff.AddCgroup(id, t.record.Key)
}

func (t *task) setPolicy(p *policy.Policy, follows bool, actor *event.Actor) error {
	p, err := t.registry.admit(p)
	if err != nil {
		return err
	}
	next := *t.record
	next.Policy, next.PolicyDigest, next.Follows = p, p.Digest(), follows
	settings, err := settingsOf(&next)
	if err != nil {
		return err
	}
	// Stored first, so that a daemon that dies here comes back with the new policy.
	if err := t.registry.Store.Update(&next); err != nil {
		return err
	}
	if err := t.guard.Update(settings); err != nil {
		return errors.Join(refusal(http.StatusConflict, "%v", err), t.registry.Store.Update(t.record))
	}
	t.record = &next
	t.subject.Store(&keyedSubject{settings.Subject, next.Key})
	t.log(event.Event{Kind: event.KindAdmin, Reason: event.ReasonPolicyChanged, Actor: actor})
	t.reportGaps()
	return nil
}

// gaps says what the task's policy asks for and does not get.
func (t *task) gaps() []string {
	var gaps []string
	namesErr, handoffErr := t.registry.faults()
	if namesErr != nil {
		gaps = append(gaps, fmt.Sprintf("names are not checked: %v", namesErr))
	}
	if handoffErr != nil && t.record.Policy.Spec.HandoffMode() != policy.Off {
		gaps = append(gaps, fmt.Sprintf("files are not guarded: %v", handoffErr))
	}
	return gaps
}

func (t *task) reportGaps() {
	for _, gap := range t.gaps() {
		t.log(event.Event{Kind: event.KindGap, Reason: event.ReasonUnavailable, Detail: gap})
	}
}

func (t *task) describe() *client.Task {
	spec := &t.record.Policy.Spec
	usage, _ := t.registry.Kernel.Usage(t.record.Key) // a lookup in an array
	d := &client.Task{
		Task: *subjectOf(t.record), Cgroup: t.cgroupPath(), Started: t.record.Started,
		Egress: spec.Mode, Handoff: spec.HandoffMode(), Warnings: t.gaps(), Marked: usage.Marks, Seq: t.seq,
	}
	if spec.TTL > 0 {
		d.Expires = d.Started.Add(time.Duration(spec.TTL))
	}
	if _, handoffErr := t.registry.faults(); handoffErr != nil && d.Handoff != policy.Off {
		d.Handoff = client.Unavailable
	}
	return d
}

// end kills the task's processes. If some will not die, it stays enforced.
func (t *task) end(why string) error {
	r := t.registry
	if err := cgroup.Destroy(t.cgroupPath()); err != nil {
		return err
	}
	t.ended = true
	r.Egress.Flush()
	t.guard.ReportLost()
	r.Folder.Flush(t.record.ID)
	if t.expired() && t.record.Policy.Spec.Mode != policy.Audit {
		t.log(event.Event{Kind: event.KindLimit, Verdict: event.Denied, Reason: event.ReasonTTL})
	}
	usage, err := r.Kernel.Usage(t.record.Key)
	t.seq = t.log(event.Event{Kind: event.KindTask, Reason: event.ReasonEnded, Detail: why})
	r.unlist(t)
	// A record that stays behind is ended again by the next daemon.
	if err := errors.Join(err, r.Store.End(*t.record, usage.Marks > 0 && !t.quiet)); err != nil {
		slog.Error("store the end of a task", "task", t.record.ID, "error", err)
	}
	if t.quiet {
		return t.release()
	}
	r.work.Go(func() {
		select {
		case <-time.After(linger):
		case <-r.stop:
		}
		if err := t.release(); err != nil {
			slog.Error("release a task", "task", t.record.ID, "error", err)
		}
	})
	return nil
}

// release takes an ended task out of the kernel. Its marks stay.
func (t *task) release() (err error) {
	r := t.registry
	if t.guard != nil {
		err = t.guard.Remove()
	}
	if r.Handoff != nil {
		err = errors.Join(err, r.Handoff.RemoveCgroup(t.cgroupID))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.bySlot, t.record.Key%r.Kernel.Slots())
	return err
}
