package policy

import (
	"net/netip"
	"slices"
)

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

var metadataAddresses = func() []netip.Addr {
	var all []netip.Addr
	for _, s := range []string{
		"169.254.169.254", // most clouds
		"169.254.170.2",   // Amazon ECS task credentials
		"169.254.170.23",  // Amazon EKS pod identity
		"fd00:ec2::23",
		"fd00:ec2::254",   // Amazon EC2
		"fd20:ce::254",    // Google Cloud
		"168.63.129.16",   // Azure's WireServer
		"100.100.100.200", // Alibaba Cloud
		"192.0.0.192",     // Oracle Cloud
		"fe80::a9fe:a9fe", // OpenStack
	} {
		addr := netip.MustParseAddr(s)
		all = append(all, addr)
		if addr.Is4() {
			translated := nat64.Addr().As16()
			copy(translated[12:], addr.AsSlice())
			all = append(all, netip.AddrFrom16(translated))
		}
	}
	return all
}()

// MetadataAddresses lists the addresses at which clouds hand out credentials.
// Only a rule that gives one exactly allows it.
func MetadataAddresses() []netip.Addr { return slices.Clone(metadataAddresses) }

// Ranges that are not public, beyond those that netip.Addr can tell.
var unroutable = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("::/96"),
	netip.MustParsePrefix("64:ff9b:1::/48"),
	netip.MustParsePrefix("fec0::/10"),
}

// IsPrivate reports whether a name needs private: true to resolve to addr.
// Documentation ranges count as public.
func IsPrivate(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return !addr.IsGlobalUnicast() || addr.IsPrivate() ||
		slices.ContainsFunc(unroutable, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// canonicalAddr returns the address that the kernel would really send to.
func canonicalAddr(addr netip.Addr) netip.Addr {
	addr = addr.Unmap().WithZone("")
	switch addr {
	case netip.IPv4Unspecified():
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return addr
}
