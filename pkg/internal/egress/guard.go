package egress

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/egress/transport/firewall"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Settings is all that a task's egress depends on.
type Settings struct {
	Task      kernel.Task // without its Ruleset
	Subject   *event.Task
	Evaluator *policy.Evaluator
	Search    []string // the search domains of the task's resolver
	// CutOff, if the task may send nothing, is the reason that all its refusals give.
	CutOff event.Reason

	Gateway         gateway.Settings
	GatewayOverLink bool
}

// A Guard enforces one task's egress.
type Guard struct {
	engine *Engine
	key    uint32

	questions atomic.Int32
	relays    atomic.Int32
	current   atomic.Pointer[rules] // changed only with mu held
	queue     queue
	hellos    hellos
	answering answering
	askers    askers
	gateway   atomic.Pointer[gateway.Gateway] // nil until it has a credential

	mu         sync.Mutex
	cgroups    []uint64
	links      []kernel.Link
	namespaces []*namespace
	names      *names
	removed    bool
	lost       uint32                 // of the kernel's count, how many have been reported
	refusals   recent[string, uint32] // names lately refused, and when
}

// Add puts a task's rules into the kernel, ready for its cgroups and links. For
// a task that an earlier daemon enforced, it takes over with no gap.
func (e *Engine) Add(s Settings) (*Guard, error) {
	key := s.Task.Key
	g := &Guard{engine: e, key: key, names: newNames(e.kernel, key, e.inherited[key])}
	for _, m := range e.inherited[key] {
		if m.Kind == kernel.MemoLost {
			g.lost = m.Expires
		}
	}
	if err := g.Update(s); err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.guards[key] = g
	return g, nil
}

// AddCgroup enforces the task on a cgroup, from before it returns.
func (g *Guard) AddCgroup(fd int, id uint64) error {
	g.mu.Lock()
	if !slices.Contains(g.cgroups, id) {
		g.cgroups = append(g.cgroups, id)
	}
	g.mu.Unlock()
	// Without its member, a task's names are refused until the repair.
	logError("steer a task to the queue", g.steer())
	return g.engine.kernel.AttachCgroup(fd, id, g.key)
}

// ForgetCgroup is for a cgroup that is gone, has been released, or is another task's now.
func (g *Guard) ForgetCgroup(id uint64) error {
	g.mu.Lock()
	g.cgroups = slices.DeleteFunc(g.cgroups, func(other uint64) bool { return other == id })
	g.mu.Unlock()
	err := g.engine.kernel.ForgetCgroup(id, g.key)
	for _, fw := range g.firewalls() {
		err = errors.Join(err, fw.Delete(firewall.Member{Cgroup: id, Task: g.key}))
	}
	return err
}

// Update builds new rules beside the old and switches with one write. Open
// flows are judged again at their next packet.
func (g *Guard) Update(s Settings) error {
	if s.ways()[gateway.OverLink] != "" {
		// An earlier daemon's task must be taken over all the same.
		err := g.engine.openLinkGateway()
		if err != nil && g.engine.home.Load() != nil {
			return err
		}
		logError("serve a task's credentials", err)
	}
	k := g.engine.kernel
	next := &rules{Settings: s, set: k.NewRuleset(), tables: map[kernel.Class]string{}}
	next.Task.Ruleset = next.set
	err := compileAddresses(next.set, s.Evaluator, s.ways())

	g.mu.Lock()
	old := g.current.Load()
	if g.removed {
		err = errors.New("the task has ended")
	}
	if err == nil {
		err = g.names.publishAll(next)
	}
	if err == nil {
		err = k.SetTask(next.Task)
	}
	if err == nil {
		g.current.Store(next)
		g.updateGateway(s.Gateway)
	}
	g.mu.Unlock()
	if err != nil {
		return errors.Join(fmt.Errorf("load the rules: %w", err), next.set.Remove())
	}

	// The new rules are in force, so what fails from here on is no reason to say
	// otherwise. Without its member, a task's names are refused until the repair.
	if old != nil {
		logError("steer a task to the queue", g.steer())
		g.hellos.review()
		logError("remove old rules", errors.Join(k.WaitForPrograms(), old.set.Remove()))
	}
	return nil
}

func (g *Guard) members() (members []firewall.Member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, id := range g.cgroups {
		members = append(members, firewall.Member{Cgroup: id, Task: g.key, Audit: g.current.Load().Task.Audited()})
	}
	return members
}

// Remove takes the task out of the kernel. Sockets and links that it left can send nothing.
func (g *Guard) Remove() error {
	e := g.engine
	err := e.kernel.RemoveTask(g.key)
	g.closeGateway()
	e.Flush()
	e.mu.Lock()
	delete(e.guards, g.key)
	e.mu.Unlock()
	err = errors.Join(err, g.LeaveNamespaces())
	for _, m := range g.members() {
		err = errors.Join(err, g.ForgetCgroup(m.Cgroup))
	}
	for _, link := range g.guarded() {
		err = errors.Join(err, g.ForgetLink(link.Index))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.removed = true
	return errors.Join(err, g.current.Load().set.Remove(), g.names.removeMemos(), e.kernel.RemoveMemo(kernel.Memo{Task: g.key, Kind: kernel.MemoLost}))
}

// report logs one occurrence, or bytes of an earlier one. A refusal is audited if the task is.
func (g *Guard) report(e event.Event) {
	r := g.current.Load()
	if e.Bytes == nil {
		e.Count = 1
	}
	if e.Task = r.Subject; e.Verdict == event.Denied && r.Task.Audited() {
		e.Verdict = event.Audited
	}
	r.explain(&e)
	g.engine.emit(e)
}

// explain gives a refusal the reason that the kernel's tables do not know.
func (s *Settings) explain(e *event.Event) {
	if e.Reason == event.ReasonDenyRule && s.isUpstream(e.Destination) {
		e.Reason = event.ReasonGatewayOnly
	}
	if s.CutOff != "" && e.Verdict == event.Denied {
		e.Kind, e.Reason = event.KindEgress, s.CutOff
	}
}

// pay charges the task for bytes that the daemon is about to send for it, and
// returns why they may not be sent, or "".
func (g *Guard) pay(bytes int) event.Reason { return g.settle(g.charge(bytes)) }

func (g *Guard) charge(bytes int) event.Reason {
	if t := &g.current.Load().Task; t.Deadline|t.Budget|t.Rate == 0 {
		return ""
	}
	reason, err := g.engine.kernel.Charge(g.key, bytes)
	if err != nil {
		return event.ReasonTTL // the task has just ended
	}
	return reason
}

// settle reports a charge that failed, and returns its reason unless the task is only audited.
func (g *Guard) settle(reason event.Reason) event.Reason {
	if reason == "" {
		return ""
	}
	if g.report(event.Event{Kind: event.KindLimit, Verdict: event.Denied, Reason: reason}); g.current.Load().Task.Audited() {
		return ""
	}
	return reason
}

func (g *Guard) overQuota(what string) {
	g.report(event.Event{Kind: event.KindLimit, Verdict: event.Denied, Reason: event.ReasonQuota, Detail: what})
}
