package bed

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Bridge is the near namespace's bridge, once a Network has used it.
const Bridge = "bridge0"

// NodeLinkLocal is the near namespace's address on each link to a sandbox.
const NodeLinkLocal = "fe80::1"

// EngineSubnets returns one in each family for the nth container engine, of two, to manage.
func EngineSubnets(n int) []string {
	return []string{fmt.Sprintf("198.51.100.%d/28", 160+16*n), fmt.Sprintf("2001:db8:2:e%d::/64", n)}
}

// A Network is a sandbox's link to the near namespace, which routes it to the far one.
type Network struct {
	Link    string // the name of the near end
	bed     *Bed
	host    int
	bridged bool
	inside  namespace // of a veth
}

// Address returns the sandbox's own.
func (n *Network) Address(f Family) string {
	if f == V6 {
		return fmt.Sprintf("2001:db8:2:%d::%x", n.host>>6, n.host)
	}
	return fmt.Sprint("198.51.100.", n.host)
}

// Bits returns the length of the sandbox's subnet.
func (n *Network) Bits(f Family) int {
	if !n.bridged {
		return netip.MustParseAddr(f.Node).BitLen()
	}
	return map[Family]int{V4: 26, V6: 64}[f]
}

// Gateway returns the sandbox's default router.
func (n *Network) Gateway(f Family) string {
	return map[Family]string{V4: V4.Node, V6: NodeLinkLocal}[f]
}

// newNetwork takes addresses in turn, so that no neighbour cache knows the next one.
func (b *Bed) newNetwork(bridged bool) (*Network, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	const perKind = 30
	for range perKind {
		b.lastHost++
		if host := map[bool]int{false: 130, true: 194}[bridged] + b.lastHost%perKind; !b.hosts[host] {
			b.hosts[host] = true
			return &Network{Link: fmt.Sprint("sandbox", b.lastHost), bed: b, host: host, bridged: bridged}, nil
		}
	}
	return nil, errors.New("the bed has no address left")
}

func (n *Network) wireNearEnd(w *wiring) {
	link := w.up(n.Link)
	if !n.bridged {
		w.assign(link, NodeLinkLocal, 64)
		for _, f := range Families {
			w.route(link, fmt.Sprintf("%s/%d", n.Address(f), n.Bits(f)), "")
		}
		return
	}
	bridge, absent := netlink.LinkByName(Bridge)
	if absent != nil {
		w.note(netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: Bridge, TxQLen: -1, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}}}))
		bridge = w.up(Bridge)
		w.assign(bridge, "198.51.100.193", 26)
		w.assign(bridge, "2001:db8:2:3::1", 64)
		w.assign(bridge, NodeLinkLocal, 64)
	}
	w.note(netlink.LinkSetMaster(link, bridge))
}

// NewVeth makes a namespace whose eth0 leads to the near one, where it is routed or else on Bridge.
func (b *Bed) NewVeth(bridged bool) (*Network, error) {
	n, err := b.newNetwork(bridged)
	if err == nil {
		err = n.Do(func() error { return nil })
	}
	if err != nil {
		return nil, err
	}
	return n, n.addVeth(0)
}

// Renew replaces a veth with another that has its name, index and addresses.
func (n *Network) Renew() error {
	old, err := netlink.LinkByName(n.Link)
	if err != nil {
		return err
	}
	return errors.Join(netlink.LinkDel(old), n.addVeth(old.Attrs().Index))
}

func (n *Network) addVeth(index int) error {
	var w wiring
	w.note(netlink.LinkAdd(&netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{Name: n.Link, Index: index, TxQLen: -1}, PeerName: "eth0", PeerNamespace: netlink.NsFd(n.inside), PeerHardwareAddr: n.Hardware(),
	}))
	n.wireNearEnd(&w)
	w.note(n.Do(func() error {
		w.up("lo")
		eth0 := w.up("eth0")
		for f, all := range map[Family]string{V4: "0.0.0.0/0", V6: "::/0"} {
			w.assign(eth0, n.Address(f), n.Bits(f))
			w.route(eth0, all, n.Gateway(f))
		}
		return nil
	}))
	return w.err
}

// NewTap makes a tap for a virtual machine, which has to take its addresses itself.
func (b *Bed) NewTap(bridged bool) (*Network, error) {
	n, err := b.newNetwork(bridged)
	if err != nil {
		return nil, err
	}
	var w wiring
	tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: n.Link, TxQLen: -1}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI}
	w.note(netlink.LinkAdd(tap))
	n.wireNearEnd(&w)
	return n, w.err
}

// Hardware returns the sandbox's hardware address.
func (n *Network) Hardware() net.HardwareAddr { return net.HardwareAddr{2, 0, 0, 0, 1, byte(n.host)} }

// Do calls f on a thread in a veth's namespace. Its sockets and children stay there.
func (n *Network) Do(f func() error) error { return n.inside.do(f) }

// Path names a veth's namespace to another process.
func (n *Network) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.inside) }

// Close removes the link, unless it is gone.
func (n *Network) Close() (err error) {
	if link, absent := netlink.LinkByName(n.Link); absent == nil {
		err = netlink.LinkDel(link)
	}
	if n.inside != 0 {
		err, n.inside = errors.Join(err, unix.Close(int(n.inside))), 0
	}
	n.bed.mu.Lock()
	defer n.bed.mu.Unlock()
	delete(n.bed.hosts, n.host)
	return err
}
