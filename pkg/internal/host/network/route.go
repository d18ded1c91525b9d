package network

import (
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// routeProtocol tells Seamwall's route from anyone else's.
const routeProtocol = 177

func localRoute(p netip.Prefix) *netlink.Route {
	const loopback = 1
	return &netlink.Route{
		LinkIndex: loopback, Dst: &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())},
		Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST, Protocol: routeProtocol,
	}
}

// Claim has the node take what is sent to some addresses. No interface gets them, so no program takes them for the node's own.
func Claim(prefixes ...netip.Prefix) error {
	for _, p := range prefixes {
		if err := routing().RouteAdd(localRoute(p)); err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	return nil
}

// Unclaim undoes Claim, if that was done.
func Unclaim(prefixes ...netip.Prefix) error {
	for _, p := range prefixes {
		if err := routing().RouteDel(localRoute(p)); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
