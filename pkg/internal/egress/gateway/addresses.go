package gateway

import (
	"hash/crc32"
	"net/netip"

	"github.com/seamwall/seamwall/pkg/policy"
)

// Where tasks find the gateway. Running tasks hold these in their variables and caches, so they never change.
var (
	// OnLoopback is the base URLs', for a task whose sockets are the node's kernel's. BPF redirects it, so nothing listens there.
	OnLoopback = netip.MustParseAddrPort("127.0.0.1:977")
	// OverLink is theirs for a task that is seen only at a link. Only root can listen on its port.
	OverLink = netip.MustParseAddrPort("169.254.77.77:977")
	// HostRange has the addresses that a task is given for its hosts' names. bpf/gateway.h has it too.
	HostRange = netip.MustParsePrefix("169.254.78.0/24")
)

// Addresses are those of a policy's hosts. Each has its own, which tells whom a connection is for where that gives no name.
type Addresses struct {
	ByKey map[string]netip.Addr
	Hosts map[netip.Addr]policy.Host
}

// AddressesOf goes by a hash of each name, so that a new policy mostly leaves a host its address.
func AddressesOf(ev *policy.Evaluator) Addresses {
	const usable = 254 // which is more than policy.MaxHosts
	hosts := ev.Hosts()
	if len(hosts) == 0 {
		return Addresses{}
	}
	a := Addresses{map[string]netip.Addr{}, map[netip.Addr]policy.Host{}}
	for _, h := range hosts {
		for n := crc32.ChecksumIEEE([]byte(h.Key)) % usable; !a.ByKey[h.Key].IsValid(); n = (n + 1) % usable {
			octets := HostRange.Addr().As4()
			octets[3] = byte(n + 1)
			if addr := netip.AddrFrom4(octets); a.Hosts[addr].Key == "" {
				a.ByKey[h.Key], a.Hosts[addr] = addr, h
			}
		}
	}
	return a
}
