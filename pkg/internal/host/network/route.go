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

func localRoute(addr netip.Addr) *netlink.Route {
	const loopback = 1
	return &netlink.Route{
		LinkIndex: loopback, Dst: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())},
		Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST, Protocol: routeProtocol,
	}
}

// Claim has the node take what is sent to an address. No interface gets it, so no program takes it for the node's own.
func Claim(addr netip.Addr) error {
	if err := routing().RouteAdd(localRoute(addr)); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

// Unclaim undoes Claim, if that was done.
func Unclaim(addr netip.Addr) error {
	if err := routing().RouteDel(localRoute(addr)); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}
