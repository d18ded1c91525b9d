package task

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A Spec asks for a task.
type Spec struct {
	ID      string
	Labels  map[string]string
	Policy  *policy.Policy
	Follows bool // the policy of its name, as Reload changes it
	Owner   int32
	DNS     resolvconf.Config

	Caller   nofollow.User
	User     nofollow.User // whose task it is
	Home     string
	Writable []string
	Confined bool

	// For the self-test, which leaves no events and has no resolver.
	Quiet    bool
	Resolved map[string]netip.Addr
}

var idSyntax = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

func vetNames(id string, labels map[string]string) error {
	if len(id) > 128 || !idSyntax.MatchString(id) {
		return refusal(http.StatusBadRequest, "%.140q cannot name a task (use up to 128 letters, digits, dots, hyphens and underscores)", id)
	}
	if size := len(fmt.Sprint(labels)); size > 4096 {
		return refusal(http.StatusBadRequest, "the labels are over the limit of 4 KiB")
	}
	return nil
}

// Start makes a task. Its cgroup is empty and enforced when this returns.
func (r *Registry) Start(spec Spec) (*client.Task, error) {
	spec.ID = cmp.Or(spec.ID, "run-"+strings.ToLower(rand.Text()[:8]))
	if err := vetNames(spec.ID, spec.Labels); err != nil && !spec.Quiet {
		return nil, err
	}
	p, err := r.admit(spec.Policy, nil)
	if err != nil {
		return nil, err
	}
	birth, err := BirthOf(spec.Owner)
	if err != nil {
		return nil, fmt.Errorf("find the calling process: %w", err)
	}
	t := &task{registry: r, quiet: spec.Quiet, record: &store.Task{
		ID: spec.ID, Labels: spec.Labels, Policy: p, PolicyDigest: p.Digest(), Follows: spec.Follows, DNS: spec.DNS,
		Started: time.Now().UTC(), BootID: r.BootID, StartedBoot: kernel.Now(), OwnerPID: spec.Owner, OwnerBirth: birth,
		UID: uint32(spec.User.UID), Groups: spec.User.Groups, Home: spec.Home, Writable: spec.Writable, Confined: spec.Confined,
	}}
	if err := r.admitCredentials(t.record, nil, false); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := r.add(t); err != nil {
		return nil, err
	}
	if err = cgroup.Make(t.cgroupPath()); err == nil {
		err = t.enforce()
	}
	if err == nil && t.quiet {
		err = r.Pauses.Set(t.record.Key, kernel.Exempt) // until watchPauses starts
	}
	if err == nil {
		err = t.guardFiles(spec.Caller)
	}
	for name, addr := range spec.Resolved {
		if err == nil {
			err = t.guard.Learn(name, addr)
		}
	}
	if err != nil {
		return nil, errors.Join(err, cgroup.Destroy(t.cgroupPath()), t.abandon())
	}
	return t.announce(nil), nil
}

func (t *task) guardFiles(caller nofollow.User) (err error) {
	if files := t.registry.supported().Files; files != nil {
		err, t.unkept = files.Begin(t.record, caller), files.Unkept(t.record)
	}
	return err
}

// announce is for a task that has become enforced.
func (t *task) announce(actor *event.Actor) *client.Task {
	t.seq = t.log(event.Event{Kind: event.KindTask, Reason: event.ReasonStarted, Actor: actor, Detail: partsText(t.record.Attached)})
	t.reportGaps()
	if !t.quiet {
		t.watch()
	}
	return t.describeToStarter()
}

// abandon is for a task that could not be started.
func (t *task) abandon() error {
	r := t.registry
	t.ended = true
	t.published.Store(nil)
	r.unlist(t)
	if files := r.supported().Files; files != nil {
		files.End(t.record, 0)
	}
	return errors.Join(r.Store.End(*t.record, false), t.release())
}

// admit returns the canonical form of a policy that this kernel can enforce, on an attachment if one is given.
func (r *Registry) admit(p *policy.Policy, attached *store.Attachment) (*policy.Policy, error) {
	p, err := p.Canonical()
	if err != nil {
		return nil, refusal(http.StatusBadRequest, "%v", err)
	}
	return p, r.vetSupport(p, attached)
}

func (r *Registry) vetSupport(p *policy.Policy, attached *store.Attachment) error {
	namesErr, handoffErr := r.supported().Names, r.supported().Handoff
	if attached != nil && len(attached.Cgroups) == 0 {
		handoffErr = errNoCgroup
	}
	if handoffErr != nil && p.Spec.RequiresHandoff() {
		return refusal(http.StatusConflict, "policy %q requires the handoff guard, but %v", p.Metadata.Name, handoffErr)
	}
	if handoffErr != nil && p.Spec.Sockets.Mode == policy.Enforce {
		return refusal(http.StatusConflict, "policy %q requires the guard on sockets, but %v", p.Metadata.Name, handoffErr)
	}
	hasNames := func(rule policy.Rule) bool {
		return rule.Preset != "" || slices.ContainsFunc(rule.To, func(to policy.Destination) bool { return to.Name != "" })
	}
	if namesErr != nil && p.Spec.Mode != policy.Audit && slices.ContainsFunc(p.Spec.Egress.Allow, hasNames) {
		return refusal(http.StatusConflict, "policy %q allows names, which cannot be checked here: %v", p.Metadata.Name, namesErr)
	}
	return nil
}
