package network

import (
	"net"
	"net/netip"
	"slices"
)

// Own returns the addresses from which the node calls itself. An answer to one of them never leaves it.
func Own() []netip.Prefix {
	const most = 64
	own := []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	assigned, _ := net.InterfaceAddrs() // without them, there is still loopback
	for _, a := range assigned {
		if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().IsGlobalUnicast() && len(own) < most {
			own = append(own, netip.PrefixFrom(p.Addr(), p.Addr().BitLen()))
		}
	}
	return slices.Compact(own)
}
