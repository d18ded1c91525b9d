package state

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"

	"github.com/seamwall/seamwall/pkg/policy"
)

// HasRulesOf reports whether the same rules would be made from another record.
func (t *Task) HasRulesOf(other *Task) bool {
	return t.State == other.State && t.PolicyDigest == other.PolicyDigest && t.Gateway == other.Gateway && slices.Equal(t.Grants, other.Grants) &&
		slices.Equal(t.Resolvers, other.Resolvers) && reflect.DeepEqual(t.DNS, other.DNS) && reflect.DeepEqual(t.Loans, other.Loans)
}

// Covers reports whether the task may certainly still do all that it could under an
// earlier record. It goes by the rules as they are written, so in doubt it says no.
func (t *Task) Covers(earlier *Task) bool {
	if earlier.State != "" || t.State != "" {
		return earlier.State != ""
	}
	now, before := t.Effective().Spec, earlier.Effective().Spec
	covers := hasAll(now.Egress.Allow, before.Egress.Allow) && hasAll(before.Egress.Deny, now.Egress.Deny) && keepsHosts(&now, &before) &&
		!slices.ContainsFunc(before.Sockets.Allow, func(s string) bool { return !slices.Contains(now.Sockets.Allow, s) }) &&
		!slices.ContainsFunc(earlier.ResolversInForce(), func(a netip.Addr) bool { return !slices.Contains(t.ResolversInForce(), a) })
	for _, spec := range []*policy.Spec{&now, &before} {
		spec.Egress.Allow, spec.Egress.Deny, spec.Egress.Resolvers, spec.Sockets.Allow, spec.Selector, spec.Priority = nil, nil, nil, nil, nil, 0
	}
	return covers && reflect.DeepEqual(now, before)
}

// keepsHosts is false if a new allow rule could take something away, as one for a host of the gateway's can.
func keepsHosts(now, before *policy.Spec) bool {
	isPlain := func(r policy.Rule) bool { return r.Requests == nil }
	return hasAll(before.Egress.Allow, slices.DeleteFunc(slices.Clone(now.Egress.Allow), isPlain))
}

// hasAll reports whether each destination of some rules is among those of others, on the same terms.
func hasAll(rules, some []policy.Rule) bool {
	type entry struct {
		terms string
		to    policy.Destination
	}
	each := func(rules []policy.Rule, visit func(entry)) {
		for _, rule := range rules {
			destinations := rule.To
			rule.To = nil
			encoded, _ := json.Marshal(rule) // as in Digest
			terms := string(encoded)
			if rule.Preset != "" {
				visit(entry{terms: terms})
			}
			for _, to := range destinations {
				visit(entry{terms, to})
			}
		}
	}
	missing := map[entry]bool{}
	each(some, func(e entry) { missing[e] = true })
	each(rules, func(e entry) { delete(missing, e) })
	return len(missing) == 0
}
