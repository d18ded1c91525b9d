package task

import (
	"cmp"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/handoff"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A stage is where a task is in its life. Only enter changes it.
//
//	          ┌──── quarantine ───▶ quarantined
//	running ──┤ ◀───── lift ───────────┤
//	   │      └──── detach ──▶ detached ◀── detach
//	   │                          │    │
//	   └─────────▶ ended ◀────────┴────┘
//
// A quarantined or detached task is cut off, and a detached one has given up its name. A
// task ends when its processes or all that it was attached to have gone, or when it is released.
type stage int

const (
	running stage = iota
	quarantined
	detached
	ended
)

var (
	stages       = map[client.State]stage{"": running, client.Quarantined: quarantined, client.Detached: detached}
	states       = map[stage]client.State{running: "", quarantined: client.Quarantined, detached: client.Detached}
	cutOffReason = map[client.State]event.Reason{client.Quarantined: event.ReasonQuarantined, client.Detached: event.ReasonEnded}
)

// A desired is all that is wanted of a task. Once it is shared it never changes; the next takes its place.
type desired struct {
	generation uint64
	tightened  uint64 // the last generation that may have taken something away
	retake     uint64 // the last at which another task may have had its cgroups or links
	stage      stage
	record     *state.Task
	signal     signal
	notes      []*note

	why       string // it was detached or ended
	actor     *event.Actor
	abandoned bool // it ends because it could not be started

	settings *egress.Settings
	paused   bool  // its egress, when the settings were made
	broken   error // why it has no settings but those that refuse everything

	outcome *outcome
}

// A signal is done once to a task's processes.
type signal struct {
	action     action
	generation uint64
}

type action int

const (
	freeze action = iota + 1
	thaw
	kill
)

// A note is an event that is logged once what it says is true.
type note struct {
	event.Event
	after step
	told  atomic.Bool
}

type step int

const (
	atOnce step = iota
	loaded
	attached
)

// An outcome says how the first attempt went, once done is closed.
type outcome struct {
	earlier         *outcome // that the reconciler has yet to settle; it alone changes this
	done            chan struct{}
	rules, attached error
}

// successor returns a copy that can be changed.
func (d *desired) successor() *desired {
	next, record := *d, *d.record
	next.generation, next.record = d.generation+1, &record
	next.notes = slices.DeleteFunc(slices.Clone(d.notes), func(n *note) bool { return n.told.Load() })
	next.outcome = &outcome{earlier: d.outcome, done: make(chan struct{})}
	return &next
}

func (d *desired) enter(next stage, why string, actor *event.Actor) error {
	if d.stage == ended || d.stage == detached && next < detached {
		return errNotRunning(d.record.ID)
	}
	if d.stage < detached {
		d.why, d.actor = why, actor
	}
	if d.stage = next; next != ended { // an ended task's rules linger as they are
		d.record.State = states[next]
	}
	return nil
}

func (d *desired) send(a action) { d.signal = signal{a, d.generation} }

func (d *desired) note(after step, e event.Event) *note {
	e.Kind, e.Task = cmp.Or(e.Kind, event.KindAdmin), d.record.Subject()
	d.notes = append(d.notes, &note{Event: e, after: after})
	return d.notes[len(d.notes)-1]
}

// letsGo reports whether what the task was attached to is to be left unenforced.
func (d *desired) letsGo() bool { return d.record.Released || d.abandoned }

func errNotRunning(id string) error {
	return fault.NotFound.Errorf("no task named %.140q is running", id)
}

// derive makes the settings that the record and a pause call for. It keeps earlier ones' rules where those are the same.
func (d *desired) derive(earlier *desired, pausedUntil uint32, now uint64) {
	r := d.record
	if earlier == nil || earlier.broken != nil || !r.HasRulesOf(earlier.record) {
		d.settings, d.broken = rulesOf(r, r.Effective(), cutOffReason[r.State])
	}
	if d.broken != nil {
		d.settings = refusalOf(r, event.ReasonNotLoaded)
	}
	d.closeAnswered()
	spec, s := &r.Effective().Spec, *d.settings
	s.Ask, s.Asked, s.Declined = spec.Egress.Ask, nil, r.Declined
	for _, a := range r.Asks {
		s.Asked = append(s.Asked, a.Name)
	}
	s.Generation, s.Subject, s.Task = d.generation, r.Subject(), kernel.Task{
		Key: r.Key, Audit: spec.Mode == policy.Audit, Budget: uint64(spec.Egress.Budget), Rate: uint64(spec.Egress.Rate),
		Roams: !r.Confined, PausedUntil: pausedUntil,
	}
	s.Task.Guarded, s.Task.Refused = handoff.UsesOf(spec)
	if r.State != "" {
		s.Task.Audit, s.Task.PausedUntil, s.Task.Deadline = false, 0, kernel.CutOff
	} else if spec.TTL > 0 {
		s.Task.Deadline = r.StartedBoot + uint64(spec.TTL)
	}
	d.settings, d.paused = &s, now < uint64(s.Task.PausedUntil)*1e9
}

func rulesOf(r *state.Task, p *policy.Policy, cutOff event.Reason) (*egress.Settings, error) {
	published := r.Published
	if cutOff != "" {
		p, published = policy.New("nothing"), nil
		p.Spec.Ingress.From = []netip.Prefix{}
	}
	evaluator, err := policy.NewEvaluator(p, r.DNS.Servers)
	return egress.Settings{
		Evaluator: evaluator, Search: r.DNS.Search, CutOff: cutOff, GatewayOverLink: r.Gateway.OverLink,
		Gateway: gatewayOf(r, &p.Spec, evaluator), Published: published, MovesPorts: r.Attached == nil,
	}.Prepare(), err
}

func refusalOf(r *state.Task, reason event.Reason) *egress.Settings {
	s, _ := rulesOf(r, nil, reason) // the empty policy is valid
	return s
}

// fallback returns the settings for when the wanted rules cannot be loaded.
func (d *desired) fallback() *egress.Settings {
	s := refusalOf(d.record, cmp.Or(d.settings.CutOff, event.ReasonNotLoaded))
	s.Generation, s.Subject, s.Task = d.generation, d.settings.Subject, d.settings.Task
	return s
}

// covers reports whether the task may certainly still do all that it could before.
func (d *desired) covers(earlier *desired) bool {
	keepsPause := !earlier.paused || d.settings.Task.PausedUntil >= earlier.settings.Task.PausedUntil
	return keepsPause && (d.record.HasRulesOf(earlier.record) || d.record.Covers(earlier.record))
}
