package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

// ways returns what leads a task to its gateway, whatever its rules say. BPF relays
// the one on loopback as it does DNS over TCP, which tells the daemon whose it is.
func (s *Settings) ways() map[netip.AddrPort]event.Reason {
	if len(s.Gateway.Credentials) == 0 {
		return nil
	} else if s.GatewayOverLink {
		return map[netip.AddrPort]event.Reason{gateway.OnLoopback: event.ReasonResolver, gateway.OverLink: event.ReasonAddressRule}
	}
	return map[netip.AddrPort]event.Reason{gateway.OnLoopback: event.ReasonResolver}
}

// updateGateway is called with switching held.
func (g *Guard) updateGateway(s gateway.Settings) {
	if g.gateway.Load() == nil && len(s.Credentials) > 0 {
		g.gateway.Store(gateway.New(gateway.DefaultLimits, func(e event.Event) {
			e.Task, e.Count = g.current.Load().Subject, 1 // it refuses even in audit mode
			g.engine.emit(e)
		}))
	}
	if open := g.gateway.Load(); open != nil {
		open.Update(s)
	}
}

// EndRequests takes the task's credentials away, and reports the requests that it was making.
func (g *Guard) EndRequests() {
	if open := g.gateway.Load(); open != nil {
		open.End()
	}
}

func (g *Guard) closeGateway() {
	if open := g.gateway.Swap(nil); open != nil {
		open.Close()
	}
}

func (g *Guard) serveGateway(conn *net.TCPConn, caller gateway.Caller) {
	if open := g.gateway.Load(); open != nil {
		open.Serve(conn, caller)
	} else {
		_ = conn.Close()
	}
}

// pace is pay for a sender that can wait for the task's rate.
func (g *Guard) pace(ctx context.Context, bytes int) event.Reason {
	for {
		t := &g.current.Load().Task
		if t.Rate == 0 || t.Audited() {
			return g.pay(bytes)
		}
		if reason := g.charge(bytes); reason != event.ReasonRate {
			return g.settle(reason)
		}
		select {
		case <-ctx.Done():
			return event.ReasonRate
		case <-time.After(10 * time.Millisecond): // the kernel keeps credit for far longer
		}
	}
}

// openLinkGateway comes before any rule that allows its address, or the node would pass that on to a router.
func (e *Engine) openLinkGateway() error {
	e.opening.Lock()
	defer e.opening.Unlock()
	if e.overLink.Load() != nil {
		return nil
	}
	if err := network.Claim(gateway.OverLink.Addr()); err != nil {
		return fmt.Errorf("route %s to the credential gateway: %w", gateway.OverLink.Addr(), err)
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(gateway.OverLink))
	if err != nil {
		return fmt.Errorf("open the credential gateway: %w", err)
	}
	e.overLink.Store(listener)
	e.workers.Go(func() { accept(listener, e.admitOverLink) })
	return nil
}

// admitOverLink takes only what the kernel has seen come over a task's own link.
func (e *Engine) admitOverLink(conn *net.TCPConn) {
	from, l := conn.RemoteAddr().(*net.TCPAddr).AddrPort(), e.links.Load()
	isSource := func(link kernel.Link) bool {
		return slices.ContainsFunc(link.Sources, func(p netip.Prefix) bool { return p.Contains(from.Addr().Unmap()) })
	}
	owners := slices.DeleteFunc(e.all(), func(g *Guard) bool {
		return l == nil || g.gateway.Load() == nil || !slices.ContainsFunc(g.guarded(), isSource) || !l.HasConn(g.key, from, gateway.OverLink)
	})
	if len(owners) != 1 {
		_ = conn.Close()
		return
	}
	owners[0].serveGateway(conn, gateway.Caller{})
}

// keepLinkGateway puts the route back, should something have removed it.
func (e *Engine) keepLinkGateway() {
	if e.overLink.Load() != nil {
		logError("route to the credential gateway", network.Claim(gateway.OverLink.Addr()))
	}
}

func (e *Engine) closeGateways() (err error) {
	if listener := e.overLink.Load(); listener != nil {
		err = listener.Close()
	}
	for _, g := range e.all() {
		g.closeGateway()
	}
	return err
}

// isToGateway is for a tally that the gateway's own events stand for.
func (r *rules) isToGateway(t *kernel.Tally) bool {
	return t.Verdict == event.Allowed && r.GatewayOverLink && t.Peer.AddrPort == gateway.OverLink
}

// isUpstream reports whether a destination is refused for being a credential's.
func (s *Settings) isUpstream(d *event.Destination) bool {
	if d == nil || len(s.Gateway.Credentials) == 0 {
		return false
	}
	entries := s.Evaluator.ForName(d.Name)
	if d.Address.IsValid() {
		entries = append(entries, s.Evaluator.ForPrefix(netip.PrefixFrom(d.Address, d.Address.BitLen()))...)
	}
	return slices.ContainsFunc(entries, func(e *policy.Entry) bool { return e.Upstream })
}
