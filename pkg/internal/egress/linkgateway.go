package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// gatewayRoutes are what the node takes for itself once a task on a link needs the gateway.
var gatewayRoutes = []netip.Prefix{netip.PrefixFrom(gateway.OverLink.Addr(), 32), gateway.HostRange}

// RemoveRoutes takes away what a daemon has added to the node's.
func RemoveRoutes() error { return network.Unclaim(gatewayRoutes...) }

// openLinkGateway comes before any rule that allows its addresses, or the node would pass those on to a router.
func (e *Engine) openLinkGateway() error {
	l, err := e.openLinks()
	if err != nil {
		return err
	}
	e.opening.Lock()
	defer e.opening.Unlock()
	if e.overLink.Load() != nil { // another instance's reset may just have taken the routes
		return network.Claim(gatewayRoutes...)
	}
	home, err := network.Home()
	if err != nil {
		return err
	}
	listener, err := listenOwn(e.ctx, gateway.OverLink.String())
	if err != nil {
		return fmt.Errorf("open the gateway: %w", err)
	}
	if err = withFD(listener, func(fd uintptr) error { return l.SetGateway(home.FD(), fd) }); err == nil {
		err = network.Claim(gatewayRoutes...)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("route %s and %s to the gateway: %w", gateway.OverLink.Addr(), gateway.HostRange, err), listener.Close())
	}
	e.overLink.Store(listener)
	e.workers.Go(func() { accept(listener, e.admitOverLink) })
	return nil
}

// admitOverLink takes only what the kernel has seen come over a task's own link.
func (e *Engine) admitOverLink(conn *net.TCPConn) {
	from, to, l := conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort(), e.links.Load()
	isSource := func(link kernel.Link) bool {
		return slices.ContainsFunc(link.Sources, func(p netip.Prefix) bool { return p.Contains(from.Addr().Unmap()) })
	}
	owners := slices.DeleteFunc(e.all(), func(g *Guard) bool {
		return g.gateway.Load() == nil || !slices.ContainsFunc(g.guarded(), isSource) || !l.HasConn(g.key, from, to)
	})
	if len(owners) != 1 {
		_ = conn.Close()
		return
	}
	owners[0].serveGateway(conn, gateway.Caller{Asked: netip.AddrPortFrom(to.Addr().Unmap(), to.Port())})
}

// keepLinkGateway puts the routes back, should something have removed them.
func (e *Engine) keepLinkGateway() {
	if e.overLink.Load() != nil {
		logError("route to the gateway", network.Claim(gatewayRoutes...))
	}
}
