package metrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/seamwall/seamwall/pkg/event"
)

// A node has series for so many policies. Past that, one that has long been idle makes room.
const (
	maxPolicies = 64
	policyIdle  = time.Hour
	// OtherPolicy stands for the rest, and for what is of no known task. No policy can have this name.
	OtherPolicy = "(other)"
)

// The values of the labels. Every series of a policy is made at its first event,
// which is a task's start, so nothing that a task does can add one.
var (
	refusing     = []event.Verdict{event.Denied, event.Audited}
	allowReasons = []event.Reason{event.ReasonAddressRule, event.ReasonNameRule, event.ReasonResolver, event.ReasonReply}
	denyReasons  = []event.Reason{
		event.ReasonNotAllowed, event.ReasonDenyRule, event.ReasonMetadata, event.ReasonPrivateAddress, event.ReasonNotResolver,
		event.ReasonBadQuestion, event.ReasonNameNotAllowed, event.ReasonNotResolved, event.ReasonNoName, event.ReasonQUIC,
		event.ReasonProtocol, event.ReasonIPOptions, event.ReasonRevoked, event.ReasonUnchecked, event.ReasonNotCaller,
		event.ReasonFragment, event.ReasonForged, event.ReasonGatewayOnly, event.ReasonUntrusted, event.ReasonBaseline,
	}
	requestReasons = map[event.Verdict][]event.Reason{
		event.Allowed: {event.ReasonCredential, event.ReasonRequestRule, event.ReasonUpstreamFailed},
		event.Audited: {event.ReasonWrongKey, event.ReasonRequestNotAllowed, event.ReasonBadRequest, event.ReasonBaseline},
		event.Denied: {
			event.ReasonWrongKey, event.ReasonRequestNotAllowed, event.ReasonBadRequest, event.ReasonNoSecret, event.ReasonRefNotAllowed, event.ReasonOtherProject,
			event.ReasonDenyRule, event.ReasonPrivateAddress, event.ReasonMetadata, event.ReasonLogIO, event.ReasonBaseline,
		},
	}
	cutOffReasons = []event.Reason{event.ReasonEnded, event.ReasonQuarantined}
	limitReasons  = []event.Reason{event.ReasonQuota, event.ReasonRate, event.ReasonBudget, event.ReasonTTL}
	gapReasons    = []event.Reason{
		event.ReasonUnavailable, event.ReasonFirewall, event.ReasonDisplaced, event.ReasonLateLink, event.ReasonLatePod, event.ReasonPolicyFault,
		event.ReasonMarksLost, event.ReasonRescanned, event.ReasonQuota, event.ReasonLogAltered, event.ReasonNotLoaded, event.ReasonUnenforced,
	}
	uses = []string{"exec", "library", "startup", "config", "script", "shared", taskWrite}
)

// taskWrite is the use of a handoff event in which the task's own call was refused.
const taskWrite = "write"

// Observe counts an event. It must see each before it is folded, and only once.
func (m *Metrics) Observe(e *event.Event) {
	if e.Kind == event.KindGap {
		m.gaps.WithLabelValues(string(e.Reason)).Add(float64(e.Count))
	}
	if e.Task == nil && e.Verdict == "" {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	policy := OtherPolicy
	if e.Task != nil {
		policy = cmp.Or(e.Task.Policy, policy)
		m.tenants.observe(e)
	}
	policy = m.admit(policy)
	verdict, reason, count := string(e.Verdict), string(e.Reason), float64(e.Count)
	if e.Bytes != nil && e.Verdict != event.Denied {
		m.bytes.WithLabelValues("sent", policy).Add(float64(e.Bytes.Sent))
		m.bytes.WithLabelValues("received", policy).Add(float64(e.Bytes.Received))
	}
	switch {
	case e.Verdict == "" || e.Count == 0:
	case e.Kind == event.KindHandoff:
		use := taskWrite
		if e.File != nil && e.Reason != event.ReasonInUse && slices.Contains(uses, e.File.Use) {
			use = e.File.Use
		}
		m.handoffs.WithLabelValues(verdict, use, policy).Add(count)
		m.lastHandoff.WithLabelValues(verdict, use, policy).SetToCurrentTime()
	case e.Kind == event.KindRequest:
		if slices.Contains(requestReasons[e.Verdict], e.Reason) { // a limit has an event of its own
			m.requests.WithLabelValues(verdict, reason, policy).Add(count)
		}
	case e.Kind == event.KindSocket:
		m.sockets.WithLabelValues(verdict, policy).Add(count)
	case slices.Contains(limitReasons, e.Reason):
		m.limits.WithLabelValues(verdict, reason, policy).Add(count)
	default: // what the kernel counted without its details is still a flow
		if e.Kind == event.KindDNS {
			m.questions.WithLabelValues(verdict, policy).Add(count)
		}
		if e.Kind != event.KindDNS || e.Verdict != event.Allowed {
			m.flows.WithLabelValues(verdict, reason, policy).Add(count)
		}
		if e.Verdict != event.Allowed && e.Destination != nil {
			m.top.add(e)
		}
	}
}

// Expect makes the series of a policy ahead of its events, and keeps it from being idle.
func (m *Metrics) Expect(policy string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.admit(policy)
}

// admit returns the label under which a policy is counted.
func (m *Metrics) admit(policy string) string {
	_, known := m.policies[policy]
	if !known && policy != OtherPolicy && len(m.policies) >= maxPolicies && !m.evict() {
		return m.admit(OtherPolicy)
	}
	if m.policies[policy] = time.Now(); known {
		return policy
	}
	for _, verdict := range refusing {
		for _, reason := range denyReasons {
			m.flows.WithLabelValues(string(verdict), string(reason), policy)
		}
		for _, reason := range limitReasons {
			m.limits.WithLabelValues(string(verdict), string(reason), policy)
		}
		for _, use := range uses {
			m.handoffs.WithLabelValues(string(verdict), use, policy)
			m.lastHandoff.WithLabelValues(string(verdict), use, policy)
		}
		m.sockets.WithLabelValues(string(verdict), policy)
	}
	for verdict, reasons := range map[event.Verdict][]event.Reason{event.Allowed: allowReasons, event.Denied: cutOffReasons} {
		for _, reason := range reasons {
			m.flows.WithLabelValues(string(verdict), string(reason), policy)
		}
	}
	for _, verdict := range event.Verdicts() {
		m.questions.WithLabelValues(string(verdict), policy)
		for _, reason := range requestReasons[verdict] {
			m.requests.WithLabelValues(string(verdict), string(reason), policy)
		}
	}
	m.bytes.WithLabelValues("sent", policy)
	m.bytes.WithLabelValues("received", policy)
	return policy
}

func (m *Metrics) evict() bool {
	for policy, last := range m.policies {
		if time.Since(last) < policyIdle || policy == OtherPolicy {
			continue
		}
		delete(m.policies, policy)
		for _, vec := range []*prometheus.MetricVec{
			m.flows.MetricVec, m.questions.MetricVec, m.handoffs.MetricVec, m.lastHandoff.MetricVec, m.sockets.MetricVec, m.limits.MetricVec, m.bytes.MetricVec,
			m.requests.MetricVec,
		} {
			vec.DeletePartialMatch(prometheus.Labels{"policy": policy})
		}
		return true
	}
	return false
}
