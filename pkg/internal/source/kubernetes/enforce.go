package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/internal/task"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/internal/task/survey"
	"github.com/seamwall/seamwall/pkg/policy"
)

// The labels of a pod's task.
const (
	labelNamespace = "namespace"
	labelPod       = "pod"
	labelUID       = "podUID"
	labelSandbox   = "sandbox"
	labelPool      = "warmPool"
	labelClaim     = "claim"
)

// A life is stored under a pod's UID, so that a restart of its sandbox does not renew its TTL.
type life struct {
	Claim    string    `json:"claim,omitempty"`
	Began    time.Time `json:"began"`
	Enforced bool      `json:"enforced,omitempty"` // it has been, and not only audited
}

func ownActor() *event.Actor { return &event.Actor{PID: int32(os.Getpid())} }

// reconcile brings the tasks of some pods into line with the cluster. Each pod has a
// goroutine of its own, so that a slow policy or disk keeps no other pod waiting.
func (s *Source) reconcile(ctx context.Context, stale map[string]bool, work *sync.WaitGroup) {
	for _, b := range s.runtime.list(func(uid string) bool { return stale[""] || stale[uid] }) {
		s.mu.Lock()
		_, isBusy := s.busy[b.uid]
		s.busy[b.uid] = true
		s.mu.Unlock()
		if !isBusy {
			work.Go(func() { s.reconcilePod(ctx, b.uid) })
		}
	}
	if stale[""] && s.cluster.isSynced() {
		uids := map[string]bool{}
		for _, p := range s.cluster.pods.all() {
			uids[p.runtimeUID], uids[string(p.UID)] = true, true
		}
		exists := func(uid string) bool { return uids[uid] }
		for _, uid := range slices.DeleteFunc(s.lives.Keys(""), exists) {
			s.lives.Delete(uid)
		}
		s.owners.keepOnly(exists)
		s.notes.keepOnly(exists)
		s.status.keepOnly(exists)
		s.policies.keepOnly(s.cluster.policies.all())
	}
}

func (s *Source) reconcilePod(ctx context.Context, uid string) {
	for {
		s.mu.Lock()
		again := s.busy[uid] && ctx.Err() == nil
		if s.busy[uid] = false; !again {
			delete(s.busy, uid)
		}
		s.mu.Unlock()
		if !again {
			return
		}
		for _, b := range s.runtime.list(func(other string) bool { return other == uid }) {
			s.runtime.settle(b.id, s.enforce(ctx, &b))
		}
	}
}

// mustWait reports whether a pod may not run before it is enforced. It waits for nothing itself, and so answers while other pods are being attached.
func (s *Source) mustWait(uid string) (must, known bool) {
	p, namespace, node, err := s.cluster.find(uid)
	if err != nil {
		return false, false
	}
	lived, _ := s.lives.Get(uid)
	if _, _, owned := ownerOf(p, sandboxGroup, "Sandbox"); owned || p.named != nil || lived.Enforced {
		return true, true
	}
	chosen := s.choose(p, lineage{}, namespace, node)
	return chosen != nil && (chosen.Spec.Mode != policy.Audit || chosen.Spec.UsesGateway()), true
}

func placeOf(p *pod, namespace, node map[string]string) state.Pod {
	return state.Pod{Labels: p.Labels, NamespaceLabels: namespace, NodeLabels: node}
}

// choose gives a baseline's default to a pod that no policy is for, unless it has asked for another.
func (s *Source) choose(p *pod, owner lineage, namespace, node map[string]string) *policy.Policy {
	chosen := s.policies.choose(s.cluster.policies.all(), p, owner, namespace, node)
	if chosen == nil && slices.Contains(s.ExemptNamespaces, p.Namespace) || chosen != nil && chosen != noPolicy || p.named != nil || owner.named != nil {
		return chosen
	}
	name := s.Tasks.DefaultPolicy(new(placeOf(p, namespace, node)))
	if fallback, found := s.cluster.policies.get(name); found {
		return fallback.inForce
	} else if name != "" {
		return noPolicy
	}
	return chosen
}

// keep returns the policy of a pod that has had a task, which may be nil, and that nothing selects any more. Such a pod is never let go.
func (s *Source) keep(current *state.Task) *policy.Policy {
	if current == nil || current.Policy.Spec.Mode != policy.Audit {
		return noPolicy
	}
	return current.Policy // to try a policy out must not cut anything off
}

// taskOf returns the newest task that matches, or nil.
func (s *Source) taskOf(matches func(*state.Pod) bool) (newest *state.Task) {
	for _, record := range s.Tasks.Records() {
		if record.Pod != nil && matches(record.Pod) && (newest == nil || record.Key > newest.Key) {
			newest = record
		}
	}
	return newest
}

// enforce returns nil if the sandbox's workload may run.
func (s *Source) enforce(ctx context.Context, b *sandbox) error {
	current := s.taskOf(func(p *state.Pod) bool { return p.UID == b.uid })
	p, namespace, node, err := s.cluster.find(b.uid)
	var owner lineage
	if err == nil {
		owner, err = s.owners.of(ctx, p)
	}
	if err != nil {
		if current != nil && current.Pod.Sandbox == b.id {
			return nil
		}
		return err
	}
	if b.empty && p.isGated() && current == nil {
		b.ran = false
	}
	chosen := s.choose(p, owner, namespace, node)
	if lived, _ := s.lives.Get(b.uid); chosen == nil && (lived.Enforced || current != nil) {
		chosen = s.keep(current)
	} else if chosen == nil {
		s.status.clear(b.uid)
		return s.leave(ctx, b, p)
	}
	chosen, unbound := bind(chosen, s.Secrets, p.Namespace)
	if len(unbound) > 0 && (current == nil || current.PolicyDigest != chosen.Digest()) {
		s.notes.warn(p, "SecretNotBound", unbound[0])
	}
	job := &job{Source: s, sandbox: b, pod: p, owner: owner, current: current, place: placeOf(p, namespace, node)}
	err = job.apply(chosen)
	switch {
	case err == nil:
		s.status.clear(b.uid)
		return nil
	case errors.Is(err, errStopped):
		return err
	case !errors.Is(err, errExpired):
		s.status.fail(b.uid, chosen.Metadata.Name, fmt.Sprintf("pod %s/%s: %v", p.Namespace, p.Name, err))
	}
	s.notes.warn(p, "NotEnforced", fmt.Sprintf("Policy %s cannot be applied: %v", chosen.Metadata.Name, err))
	if job.fallBack(chosen) || chosen.Spec.Mode == policy.Audit {
		return nil
	}
	return err
}

// leave is for a pod that is no sandbox.
func (s *Source) leave(ctx context.Context, b *sandbox, p *pod) error {
	// The API server gave it a gate, perhaps for a policy that has yet to come down the watch.
	if p.isGated() && !b.ran && (!b.judged || b.fault != nil) {
		if err := s.cluster.confirm(ctx, p.Namespace); err != nil {
			return errors.Join(errUnseen, err)
		}
		if must, known := s.mustWait(b.uid); must || !known { // it has come meanwhile
			return errBusy
		}
	}
	return nil
}

// A job gives one sandbox its task.
type job struct {
	*Source
	*sandbox
	pod     *pod
	owner   lineage
	current *state.Task // its pod's newest
	place   state.Pod   // its labels alone
}

var errExpired = errors.New("its TTL has passed (delete the pod)")

// continues reports whether the pod's task is for this life of it.
func (j *job) continues() bool {
	return j.current != nil && j.current.Pod.Sandbox == j.id && (j.owner.claimUID == "" || j.owner.claimUID == j.current.Pod.Claim)
}

func (j *job) apply(p *policy.Policy) error {
	// One that was detached or quarantined stays so.
	if j.continues() && j.current.State != "" || j.current != nil && j.current.State == client.Quarantined && j.current.Pod.Sandbox == j.id {
		return nil
	}
	spec, err := j.spec(p)
	if err != nil {
		return err
	}
	if j.continues() {
		return j.update(spec)
	}
	began, lived := j.lives.Get(j.uid)
	if !lived || j.owner.pool != "" || j.owner.claimUID != "" && began.Claim != j.owner.claimUID {
		began = life{Claim: j.owner.claimUID, Began: time.Now()}
	} else {
		spec.Pod.Age = time.Since(began.Began)
	}
	if ttl := time.Duration(p.Spec.TTL); ttl > 0 && spec.Pod.Age >= ttl && p.Spec.Mode != policy.Audit && !j.ran {
		return errExpired
	}
	late := j.ran && (j.current == nil || j.current.Pod.Sandbox != j.id)
	if j.current != nil && j.current.State != client.Detached {
		why := "its pod has restarted"
		if j.current.Pod.Sandbox == j.id {
			why = "its pod was claimed by " + j.owner.claim
		}
		if err := j.Tasks.Retire(j.current.ID, why); err != nil {
			return err
		}
	}
	spec.Writable = j.pod.writable()
	attached, err := j.Tasks.Attach(spec)
	if err != nil {
		return err
	}
	began.Enforced = began.Enforced || p.Spec.Mode != policy.Audit
	if j.lives.Put(j.uid, began); late {
		j.Log(event.Event{Kind: event.KindGap, Reason: event.ReasonLatePod, Count: 1, Task: &attached.Task})
	}
	j.announce(attached)
	return nil
}

func (j *job) update(spec task.AttachSpec) error {
	labels := maps.Clone(j.current.Labels)
	maps.Copy(labels, spec.Labels)
	same := j.current.PolicyDigest == spec.Policy.Digest()
	was, is := j.current.Pod, spec.Pod
	same = same && maps.Equal(was.Labels, is.Labels) && maps.Equal(was.NamespaceLabels, is.NamespaceLabels) && maps.Equal(was.NodeLabels, is.NodeLabels)
	if same && maps.Equal(labels, j.current.Labels) && slices.Equal(j.current.DNS.Servers, spec.DNS.Servers) {
		return nil
	}
	spec.ID = j.current.ID
	attached, err := j.Tasks.Attach(spec)
	if lived, found := j.lives.Get(j.uid); found && !lived.Enforced && spec.Policy.Spec.Mode != policy.Audit {
		lived.Enforced = true
		j.lives.Put(j.uid, lived)
	}
	if err == nil && attached.Policy != j.current.Policy.Metadata.Name {
		j.announce(attached)
	}
	return err
}

func (j *job) announce(t *client.Task) {
	if t.Policy == noPolicy.Metadata.Name {
		j.notes.warn(j.pod, "NoPolicy", fmt.Sprintf("No SandboxPolicy applies, so task %s can reach nothing", t.ID))
	} else {
		j.notes.tell(j.pod, "Guarded", fmt.Sprintf("Task %s has policy %s, in %s mode", t.ID, t.Policy, t.Egress))
	}
}

// fallBack keeps a pod that runs from being free, or from keeping another policy's rules. It reports whether the pod has a task.
func (j *job) fallBack(wanted *policy.Policy) bool {
	j.current = j.taskOf(func(p *state.Pod) bool { return p.UID == j.uid })
	if j.continues() && j.current.Policy.Metadata.Name == wanted.Metadata.Name {
		return true
	}
	nothing := policy.New(wanted.Metadata.Name)
	nothing.Spec.Mode = wanted.Spec.Mode
	return (j.ran || j.continues()) && j.apply(nothing) == nil
}

func (j *job) spec(p *policy.Policy) (task.AttachSpec, error) {
	group, err := cgroupOf(j.sandbox)
	if err != nil {
		return task.AttachSpec{}, err
	}
	var dns resolvconf.Config
	if j.current != nil && j.current.Pod.Sandbox == j.id {
		dns = j.current.DNS
	}
	if len(dns.Servers) == 0 {
		dns = resolversOf(j.sandbox, j.pod.spec.HostNetwork)
	}
	labels := map[string]string{
		labelNamespace: j.pod.Namespace, labelPod: j.pod.Name, labelUID: string(j.pod.UID),
		labelSandbox: j.owner.sandbox, labelPool: j.owner.pool, labelClaim: j.owner.claim,
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	place := j.place
	if place.UID, place.Sandbox, place.Claim = j.uid, j.id, j.owner.claimUID; j.continues() {
		place.Claim = j.current.Pod.Claim
	}
	return task.AttachSpec{
		// Names are used again, and a log must tell their pods apart.
		ID:    fmt.Sprintf("%.121s.%.6s", j.pod.Namespace+"."+cmp.Or(j.owner.claim, j.pod.Name), cmp.Or(j.owner.claimUID, j.uid)),
		Actor: j.actor, DNS: dns,
		Pod: &task.PodSpec{
			Pod:    place,
			Survey: survey.Pod{Lenient: j.ran || p.Spec.Mode == policy.Audit, CgroupOnly: j.CgroupOnly},
		},
		AttachSpec: client.AttachSpec{
			Labels: task.WithListed(labels, j.pod.Labels, j.Labels), Policy: p, Cgroups: []string{group}, PID: j.pid,
			Container: &client.Container{Resolvers: dns.Servers, Search: dns.Search, Capabilities: j.pod.capabilities(), NewNetwork: !j.pod.spec.HostNetwork, Gateway: j.access()},
		},
	}, nil
}
