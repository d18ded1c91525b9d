package store

import (
	"net/netip"
	"slices"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Subject returns the task as events name it.
func (t *Task) Subject() *event.Task {
	labels := t.Labels
	if labels == nil {
		labels = map[string]string{}
	}
	return &event.Task{ID: t.ID, Policy: t.Policy.Metadata.Name, PolicyDigest: t.PolicyDigest, Labels: labels, UID: t.UID}
}

// Effective returns the task's policy with its grants and resolvers.
func (t *Task) Effective() *policy.Policy {
	p := *t.Policy
	for _, resolver := range t.Resolvers {
		if own := &p.Spec.Egress.Resolvers; !slices.Contains(*own, resolver) {
			*own = append(slices.Clip(*own), resolver)
		}
	}
	for _, grant := range t.Grants {
		if socket, err := policy.ParseSocket(grant.To); err == nil {
			p.Spec.Sockets.Allow = append(slices.Clip(p.Spec.Sockets.Allow), socket)
		} else if to, err := policy.ParseDestination(grant.To); err == nil {
			p.Spec.Egress.Allow = append(slices.Clip(p.Spec.Egress.Allow), policy.Rule{To: []policy.Destination{to}})
		}
	}
	return &p
}

// ResolversInForce returns the servers that the task may ask.
func (t *Task) ResolversInForce() []netip.Addr {
	if own := t.Effective().Spec.Egress.Resolvers; len(own) > 0 {
		return own
	}
	return t.DNS.Servers
}
