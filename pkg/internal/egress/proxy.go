package egress

import (
	"cmp"
	"errors"
	"net/netip"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/describe"
	"github.com/seamwall/seamwall/pkg/internal/egress/sniff"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

// proxied is what a connection has asked of a proxy.
type proxied struct {
	reader sniff.ProxyReader
	target sniff.Target // of the latest request
}

// throughProxy describes a destination that a proxy was asked for.
func throughProxy(host string, port uint16, proxy netip.Addr) (*event.Destination, string) {
	d := &event.Destination{Name: host, Port: port, Protocol: "tcp"}
	if addr, err := netip.ParseAddr(host); err == nil {
		d.Name, d.Address = "", addr
	}
	return d, describe.ThroughProxy + proxy.String()
}

func canonicalHost(host string) string {
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		return addr.Unmap().String()
	}
	name, _ := policy.CanonicalName(host) // then it is empty, which no rule matches
	return name
}

// checkTarget judges what a proxy is asked for. The proxy resolves names itself, so each counts as public.
func (r *rules) checkTarget(t sniff.Target) policy.Decision {
	flow := policy.Flow{Name: canonicalHost(t.Host), Port: t.Port, Protocol: policy.TCP}
	if addr, err := netip.ParseAddr(flow.Name); err == nil {
		flow.Name, flow.Addr = "", addr
	} else if to, err := policy.ParseDestination(flow.Name); err != nil || to.Name == "" {
		return policy.Decision{Reason: event.ReasonNotAllowed} // such as 2130706433, which the proxy takes for an address
	}
	d := r.Evaluator.Check(flow)
	if d.Proxy || d.Reason == event.ReasonResolver { // nothing would judge what is then asked of those
		return policy.Decision{Reason: event.ReasonNotAllowed}
	}
	return d
}

// advanceProxy judges the next part of what is held.
func (h *hello) advanceProxy(q queued) (keep, wait bool) {
	p, g := h.proxy, h.guard
	reader := p.reader // so that a part that cannot be paid for yet is read again
	part, err := reader.Next(h.held)
	if errors.Is(err, sniff.ErrIncomplete) {
		return h.awaitMore(q)
	} else if err != nil {
		return h.refuse(p.target.Host, event.ReasonNoName), true
	}
	if part.Kind == sniff.Request || part.Kind == sniff.Connect {
		p.target = part.Target
	}
	r := g.current.Load()
	d := r.checkTarget(p.target)
	if name, reason := p.judge(r, part, d); reason != "" {
		return h.refuse(name, reason), true
	}
	ends := part.Kind == sniff.TunnelTLS || part.Kind == sniff.TunnelOther
	if ends {
		part.Size = len(h.held)
	}
	if paid, keep := h.pay(part.Size); !paid {
		return keep, true
	}
	p.reader = reader

	var reason event.Reason
	switch {
	case ends:
		reason = h.releaseTunnel(part)
	case !h.entry.Begun && g.engine.kernel.Begin(h.entry) != nil:
		reason = event.ReasonUnchecked
	case part.Kind != sniff.Connect: // a tunnel is counted by the kernel
		e := event.Event{Kind: event.KindEgress, Verdict: event.Allowed, Reason: d.Reason}
		e.Destination, e.Detail = throughProxy(canonicalHost(p.target.Host), p.target.Port, h.entry.Asked.Addr())
		if part.Kind != sniff.Body && part.Kind != sniff.Framing {
			e.Process = g.engine.kernel.Owner(h.entry.Cookie)
			g.report(e)
		}
		if e.Bytes = (&event.Bytes{Sent: uint64(part.Size)}); !h.audited() {
			g.report(e)
		}
	}
	if reason != "" {
		return h.refuse(p.target.Host, reason), true
	}
	h.pass(q, part.Size, part.Kind != sniff.Body)
	return !ends || !h.audited(), false
}

// judge returns why a part is refused, and under which name, or "".
func (p *proxied) judge(r *rules, part sniff.Part, d policy.Decision) (string, event.Reason) {
	checked := d.TLS || d.HTTP
	switch host := p.target.Host; {
	case !d.Allowed:
		return host, d.Reason
	case part.Kind == sniff.TunnelOther && checked, part.Kind == sniff.TunnelTLS && checked && (!d.TLS || part.Name == ""),
		part.Kind == sniff.TunnelRequest && checked && !d.HTTP, part.Kind == sniff.Request && checked && part.Secure != d.TLS && d.TLS != d.HTTP:
		return host, event.ReasonNoName
	// If the proxy has refused the tunnel, it may serve such a request by its Host.
	case part.Kind != sniff.TunnelRequest && (part.Kind != sniff.TunnelTLS || !checked), canonicalHost(part.Name) == canonicalHost(host):
		return "", ""
	case r.checkTarget(sniff.Target{Host: part.Name, Port: p.target.Port}).Allowed:
		return part.Name, event.ReasonNotResolved
	}
	return part.Name, event.ReasonNameNotAllowed
}

// releaseTunnel gives the tunnel to the kernel under its target's name, by which a new policy judges it again.
func (h *hello) releaseTunnel(part sniff.Part) event.Reason {
	g, target := h.guard, h.proxy.target
	g.mu.Lock()
	defer g.mu.Unlock()
	r := g.current.Load()
	d := r.checkTarget(target)
	if _, reason := h.proxy.judge(r, part, d); reason != "" || g.removed { // the policy may have just changed
		return cmp.Or(reason, event.ReasonUnchecked)
	}
	n, err := g.names.intern(r, canonicalHost(target.Host))
	if err != nil {
		return event.ReasonQuota
	}
	approval := kernel.Approval{Name: kernel.Class(nameClass | n.id<<1), Check: kernel.CheckProxy, Reason: d.Reason, TunnelPort: target.Port}
	if _, err := r.tableOf(n, approval.Name); err != nil {
		return event.ReasonQuota
	}
	if part.Kind == sniff.TunnelTLS && canonicalHost(part.Name) == n.text {
		approval.Check |= kernel.CheckTLS
	}
	return h.release(r, approval)
}
