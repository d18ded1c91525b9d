package task

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/internal/task/survey"
)

// An AttachSpec asks for a task to be made of what exists.
type AttachSpec struct {
	client.AttachSpec
	ID    string
	Actor *event.Actor
	DNS   resolvconf.Config
	Pod   *PodSpec
}

// A PodSpec is what an AttachSpec adds for a Kubernetes pod.
type PodSpec struct {
	store.Pod
	Survey survey.Pod
	Age    time.Duration // how much of its TTL earlier tasks have used
}

// Attach makes a task, or changes the live one with that ID. Its Policy must be
// one that policy.Parse has returned, even if PolicyName is set.
func (r *Registry) Attach(spec AttachSpec) (*client.Task, error) {
	if err := vetNames(spec.ID, spec.Labels); err != nil {
		return nil, err
	}
	r.attaching.Lock()
	defer r.attaching.Unlock()
	if described, err := r.attachLive(spec); described != nil || err != nil {
		return described, err
	}
	if !spec.hasParts() {
		return nil, refusal(http.StatusBadRequest, "no task named %s is running, so give a cgroup, an interface or a process to make it of", spec.ID)
	}
	t := &task{registry: r, record: &store.Task{
		ID: spec.ID, DNS: spec.DNS, Started: time.Now().UTC(), BootID: r.BootID, StartedBoot: kernel.Now(), Confined: spec.Container != nil,
	}}
	if pod := spec.Pod; pod != nil {
		age := min(uint64(max(pod.Age, 0)), t.record.StartedBoot)
		t.record.Pod, t.record.StartedBoot, t.record.Started = &pod.Pod, t.record.StartedBoot-age, t.record.Started.Add(-time.Duration(age))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	next, holders, err := t.plan(spec)
	if err != nil {
		return nil, err
	}
	if err := r.vetNamesakes(next); err != nil {
		return nil, err
	}
	t.record = next
	if err := r.add(t); err != nil {
		return nil, err
	}
	if err = t.enforce(); err == nil {
		err = t.guardFiles(nofollow.User{})
	}
	if err == nil {
		err = t.takeParts(nil, holders)
	}
	if err != nil {
		return nil, errors.Join(err, t.abandon())
	}
	described := t.announce(spec.Actor)
	if len(holders) > 0 && t.isFrozen() {
		described.Warnings = append(described.Warnings, "it is still frozen (seamwall quarantine --lift "+spec.ID+" thaws it)")
	}
	return described, nil
}

// attachLive returns nothing if no task with that ID runs.
func (r *Registry) attachLive(spec AttachSpec) (*client.Task, error) {
	t := r.named(spec.ID)
	if t == nil {
		return nil, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.prune(); t.ended || t.record.State == client.Detached {
		return nil, nil
	}
	if err := t.reattach(spec); err != nil {
		return nil, err
	}
	return t.describeToStarter(), nil
}

func (s *AttachSpec) hasParts() bool { return len(s.Cgroups)+len(s.Interfaces) > 0 || s.PID != 0 }

func (t *task) reattach(spec AttachSpec) error {
	before := t.record
	switch {
	case before.State == client.Quarantined:
		return errQuarantined(before.ID)
	case spec.Container != nil && !t.runs(spec.PID):
		return refusal(http.StatusConflict, "a task named %s is already running", before.ID)
	case before.Attached == nil && (spec.hasParts() || len(spec.Addresses)+len(spec.Writable) > 0):
		return refusal(http.StatusConflict, "task %s is one that Seamwall started, so nothing can be added to it", before.ID)
	}
	next, holders, err := t.plan(spec)
	if err != nil {
		return err
	}
	if len(next.Writable) > len(before.Writable) {
		return refusal(http.StatusConflict, "task %s may have written there already, so it cannot be given another writable folder", before.ID)
	}
	gaps := t.gaps()
	if err := t.change(next); err != nil {
		return err
	}
	if err := t.takeParts(before.Attached, holders); err != nil {
		return errors.Join(err, t.change(before))
	}
	if next.PolicyDigest != before.PolicyDigest {
		t.log(event.Event{Kind: event.KindAdmin, Reason: event.ReasonPolicyChanged, Actor: spec.Actor})
	}
	if parts := partsText(next.Attached); parts != partsText(before.Attached) {
		t.log(event.Event{Kind: event.KindAdmin, Reason: event.ReasonAttached, Actor: spec.Actor, Detail: parts})
	}
	if !slices.Equal(gaps, t.gaps()) {
		t.reportGaps()
	}
	return nil
}

// runs reports whether a process is in one of the task's cgroups.
func (t *task) runs(pid int32) bool {
	theirs, err := cgroup.Of(pid)
	return err == nil && slices.ContainsFunc(t.cgroups(), func(c store.Cgroup) bool { return cgroup.Within(theirs, c.Path) })
}

// plan returns the record that a request would give the task, and the detached tasks that it would take parts from.
func (t *task) plan(spec AttachSpec) (_ *store.Task, holders []*task, err error) {
	r, next := t.registry, *t.record
	next.Policy, next.PolicyDigest, next.Follows = spec.Policy, spec.Policy.Digest(), spec.PolicyName != ""
	if len(spec.Labels) > 0 {
		next.Labels = maps.Clone(spec.Labels)
		maps.Copy(next.Labels, t.record.Labels)
		maps.Copy(next.Labels, spec.Labels)
	}
	if spec.Container != nil && len(spec.Container.Resolvers) > 0 {
		next.DNS = spec.DNS
	}
	if len(spec.Resolvers) > 0 {
		next.Resolvers = spec.Resolvers
	}
	for _, folder := range spec.Writable {
		if !slices.Contains(next.Writable, folder) {
			next.Writable = append(slices.Clip(next.Writable), folder)
		}
	}
	if err := vetNames(next.ID, next.Labels); err != nil {
		return nil, nil, err
	}
	if len(next.Resolvers) > 0 {
		if _, err := next.Effective().Canonical(); err != nil {
			return nil, nil, refusal(http.StatusBadRequest, "%v", err)
		}
	}
	if spec.hasParts() || next.Attached != nil {
		chosen := next.ResolversInForce()
		// A container's own were settled when it was first attached.
		hasNodes := !next.Attached.Clone().Container && (spec.Container == nil || len(spec.Container.Resolvers) == 0)
		if hasNodes {
			chosen = next.Effective().Spec.Egress.Resolvers
		}
		request := survey.Request{
			Cgroups: spec.Cgroups, Interfaces: spec.Interfaces, PID: spec.PID, Addresses: spec.Addresses, Container: spec.Container,
			Resolvers: chosen, Caller: spec.Actor.PID, Known: next.Attached, Taken: t.isAnothers, Gateway: len(next.Policy.Spec.Credentials) > 0,
		}
		if spec.Pod != nil {
			request.Pod = &spec.Pod.Survey
		}
		if next.Attached, err = survey.Run(request); err == nil {
			holders, err = t.findHolders(next.Attached)
		}
		// The node's loopback is not the task's, where it could answer its own questions.
		if err == nil && hasNodes && len(next.Attached.Links)+len(next.Attached.Namespaces) > 0 {
			next.DNS.Servers = slices.DeleteFunc(slices.Clone(next.DNS.Servers), func(a netip.Addr) bool { return a.IsLoopback() || a.IsUnspecified() })
		}
	}
	if err == nil {
		err = r.vetSupport(next.Policy, next.Attached)
	}
	if err == nil {
		err = r.admitCredentials(&next, cmp.Or(spec.Container, new(client.Container)).Gateway, t.guard != nil)
	}
	if err == nil && spec.Container != nil && spec.Container.Gateway == nil && len(next.Policy.Spec.Credentials) > 0 {
		next.Warnings = append(next.Warnings, "nothing has set the variables of its credentials (see the manual's page on credentials)")
	}
	return &next, holders, err
}
