package learn

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A Change is something that a policy would have treated differently.
type Change struct {
	Verdict event.Verdict `json:"verdict"` // under that policy
	Reason  event.Reason  `json:"reason"`
	Target  string        `json:"target"`
	Count   uint64        `json:"count"`
	Task    string        `json:"task"` // the first that tried it
	Program string        `json:"program,omitempty"`
}

// Replay returns what passed and the policy would refuse, then what was refused and it would allow. It judges as under enforce.
func (s *Seen) Replay(p *policy.Policy) ([]Change, error) {
	evaluator, err := policy.NewEvaluator(p, nil)
	if err != nil {
		return nil, err
	}
	var changes []Change
	for _, passed := range []bool{true, false} {
		at := map[Change]int{}
		for _, one := range s.list(func(one sight) bool { return one.passed == passed }) {
			d := judge(&p.Spec, evaluator, one)
			if d.Allowed == passed || d.Reason == event.ReasonQUIC {
				continue
			}
			key, t := Change{Verdict: event.Denied, Reason: d.Reason, Target: one.String()}, s.sights[one]
			if d.Allowed {
				key.Verdict = event.Allowed
			}
			if _, found := at[key]; !found {
				at[key], changes = len(changes), append(changes, Change{key.Verdict, key.Reason, key.Target, 0, t.task, t.program})
			}
			changes[at[key]].Count += t.count
		}
		if passed {
			changes = append(changes, s.overLimits(&p.Spec)...)
		}
	}
	return changes, nil
}

func (s *Seen) overLimits(spec *policy.Spec) (changes []Change) {
	if budget := uint64(spec.Egress.Budget); budget > 0 && s.largest.sent > budget {
		changes = append(changes, Change{event.Denied, event.ReasonBudget, "sending " + text.Bytes(s.largest.sent), 1, s.largest.id, ""})
	}
	if lasted := s.longest.ended.Sub(s.longest.began); spec.TTL > 0 && lasted > time.Duration(spec.TTL) {
		changes = append(changes, Change{event.Denied, event.ReasonTTL, fmt.Sprint("running for ", lasted.Round(time.Second)), 1, s.longest.id, ""})
	}
	return changes
}

// judgeAtHost lets a flow whose requests were not seen pass, if its port is open.
func judgeAtHost(service policy.Service, s sight) policy.Decision {
	switch {
	case s.Protocol != string(policy.TCP):
		return policy.Decision{Reason: event.ReasonQUIC}
	case service.Allowed && s.Address.IsValid() && policy.IsPrivate(s.Address) && !service.Private:
		return policy.Decision{Reason: event.ReasonPrivateAddress}
	case !service.Gateway || s.request.Method == "":
		return service.Decision
	case s.odd != "" && s.odd != event.ReasonDenyRule:
		return policy.Decision{Reason: s.odd}
	case service.Takes(s.request):
		return policy.Decision{Allowed: true, Reason: event.ReasonRequestRule}
	}
	return policy.Decision{Reason: event.ReasonRequestNotAllowed}
}

func judge(spec *policy.Spec, evaluator *policy.Evaluator, s sight) policy.Decision {
	switch {
	case s.socket != "":
		return policy.Decision{Allowed: spec.SocketsMode() == policy.Off || slices.Contains(spec.Sockets.Allow, s.socket), Reason: event.ReasonHostSocket}
	case s.caller:
		return evaluator.CheckCallers(netip.PrefixFrom(s.Address, s.Address.BitLen()))
	case s.proxy != "" && len(spec.Egress.Proxies) == 0:
		return policy.Decision{Reason: event.ReasonNotAllowed}
	case s.isLookup() && s.odd != event.ReasonBadQuestion:
		d := evaluator.CheckQuestion(s.Name)
		if d.Allowed && s.Address.IsValid() && !slices.ContainsFunc(evaluator.ForName(s.Name), func(e *policy.Entry) bool { return e.Private }) {
			return policy.Decision{Reason: event.ReasonPrivateAddress}
		}
		return d
	}
	if host, is := evaluator.Host(s.Name); is {
		return judgeAtHost(host.On(s.Port), s)
	}
	d := evaluator.Check(policy.Flow{Name: s.Name, Addr: s.Address, Port: s.Port, Protocol: policy.Protocol(s.Protocol)})
	switch s.odd {
	case "", event.ReasonDenyRule, event.ReasonNotResolver:
		// An address rule is of no use to a client that cannot look its name up.
		if question := evaluator.CheckQuestion(s.Name); d.Allowed && s.Name != "" && s.proxy == "" && !question.Allowed {
			return question
		}
		return d
	case event.ReasonNoName, event.ReasonNameNotAllowed, event.ReasonNotResolved:
		if !d.TLS && !d.HTTP {
			return d
		}
	}
	return policy.Decision{Reason: s.odd}
}
