package task

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/handoff"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/policy"
)

type task struct {
	registry *Registry
	quiet    bool
	subject  atomic.Pointer[keyedSubject]
	// published is its record for those who do not hold mu, or nil unless it is enforced.
	published atomic.Pointer[store.Task]

	mu           sync.Mutex
	record       *store.Task // replaced, never changed, once the task is enforced
	guard        *egress.Guard
	cgroupID     uint64 // of the one that Seamwall made
	seq          uint64
	unkept       []string // the writable folders whose marks cannot be stored
	marked       uint64   // once it has ended
	ended        bool     // nothing of it runs any more
	mayLackLinks bool
	fault        string // the latest that was reported of its links
	// The pause of its egress that the kernel was last given, and whether that held then.
	pausedUntil uint32
	paused      bool
}

type keyedSubject struct {
	*event.Task
	key uint32
}

func (t *task) cgroupPath() string { return fmt.Sprintf("%s/task-%d", t.registry.Cgroup, t.record.Key) }

func (t *task) log(e event.Event) uint64 {
	if t.quiet {
		return 0
	}
	e.Task, e.Count = t.record.Subject(), 1
	return t.registry.Log.Append(e)
}

// cutOffReasons has the states in which a task may send nothing.
var cutOffReasons = map[client.State]event.Reason{client.Quarantined: event.ReasonQuarantined, client.Detached: event.ReasonEnded}

func (t *task) settings(record *store.Task) (egress.Settings, error) {
	effective := record.Effective()
	spec := &effective.Spec
	k := kernel.Task{
		Key: record.Key, Audit: spec.Mode == policy.Audit, Budget: uint64(spec.Egress.Budget), Rate: uint64(spec.Egress.Rate),
		Roams: !record.Confined && !t.quiet,
	}
	if spec.TTL > 0 {
		k.Deadline = record.StartedBoot + uint64(spec.TTL)
	}
	if k.Guarded, k.Refused = handoff.UsesOf(spec); !t.quiet {
		k.PausedUntil = t.registry.Pauses.Of(record.Key).Egress
	}
	if record.State != "" {
		k.Audit, k.PausedUntil, k.Deadline = false, 0, kernel.CutOff
		effective = policy.New(effective.Metadata.Name)
		effective.Spec.Ingress.From = []netip.Prefix{}
	}
	t.pausedUntil, t.paused = k.PausedUntil, kernel.NowSeconds() < k.PausedUntil
	evaluator, err := policy.NewEvaluator(effective, record.DNS.Servers)
	return egress.Settings{
		Task: k, Subject: record.Subject(), Evaluator: evaluator, Search: record.DNS.Search, CutOff: cutOffReasons[record.State],
		Gateway: gateway.Settings{Credentials: effective.Spec.Credentials, Seed: record.Gateway.Seed, Writable: rootWritable(record)}, GatewayOverLink: record.Gateway.OverLink,
	}, err
}

func (t *task) keepRevision() {
	if !t.quiet {
		t.registry.Log.KeepRevision(t.record.PolicyDigest, t.record.Policy)
	}
}

func (t *task) publish(record *store.Task) {
	if t.keepRevision(); record.PolicyDigest != t.record.PolicyDigest {
		defer t.keepRevision()
	}
	t.record = record
	t.subject.Store(&keyedSubject{record.Subject(), record.Key})
	t.published.Store(record)
}

// enforce puts the task into the kernel, or takes it over there. The parts of an attached one come later.
func (t *task) enforce() error {
	settings, err := t.settings(t.record)
	if err != nil {
		return err
	}
	t.publish(t.record)
	if t.guard, err = t.registry.Egress.Add(settings); err != nil || t.record.Attached != nil {
		return err
	}
	g, err := cgroup.Open(t.cgroupPath())
	if err != nil {
		return err
	}
	defer g.Close()
	t.cgroupID = g.ID
	return t.guard.AddCgroup(g.FD(), g.ID)
}

func (t *task) setPolicy(p *policy.Policy, follows bool, actor *event.Actor) error {
	p, err := t.registry.admit(p, t.record.Attached)
	if err != nil {
		return err
	}
	next := *t.record
	next.Policy, next.PolicyDigest, next.Follows = p, p.Digest(), follows
	if err := t.registry.admitCredentials(&next, nil, true); err != nil {
		return err
	}
	if err := t.change(&next); err != nil {
		return err
	}
	t.log(event.Event{Kind: event.KindAdmin, Reason: event.ReasonPolicyChanged, Actor: actor})
	t.reportGaps()
	return nil
}

// change puts a new record in force.
func (t *task) change(next *store.Task) error {
	settings, err := t.settings(next)
	if err != nil {
		return err
	}
	// Stored first, so that a daemon that dies here comes back with the new one.
	if next != t.record {
		if err := t.registry.Store.Update(next); err != nil {
			return err
		}
	}
	if err := t.guard.Update(settings); err != nil {
		return errors.Join(refusal(http.StatusConflict, "%v", err), t.registry.Store.Update(t.record))
	}
	t.publish(next)
	t.registry.supported().Files.Update(next)
	return nil
}
