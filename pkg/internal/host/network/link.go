package network

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// routing is a socket in Home. It must not be first called inside Do.
var routing = sync.OnceValue(func() *netlink.Handle {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return new(netlink.Handle) // which opens one for each call
	}
	return handle
})

// A Link is an interface in Home.
type Link struct {
	Index int
	Name  string
	Up    bool
	Tags  []string // its alternative names
	// For a veth, the ID of its other end's namespace and its index there. Otherwise -1 and 0.
	PeerNetns, PeerIndex int

	raw netlink.Link
}

func linkOf(raw netlink.Link) *Link {
	a := raw.Attrs()
	l := &Link{Index: a.Index, Name: a.Name, Up: a.Flags&net.FlagUp != 0, Tags: a.AltNames, PeerNetns: -1, raw: raw}
	if raw.Type() == "veth" {
		l.PeerNetns, l.PeerIndex = a.NetNsID, a.ParentIndex
	}
	return l
}

// ErrNoLink means that there is no such interface.
var ErrNoLink = errors.New("no such interface")

func found(raw netlink.Link, err error) (*Link, error) {
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil, ErrNoLink
	} else if err != nil {
		return nil, err
	}
	return linkOf(raw), nil
}

// ByIndex returns a link.
func ByIndex(index int) (*Link, error) { return found(routing().LinkByIndex(index)) }

// ByName returns a link. It takes the name as `ip link` prints it too, with @ and its peer.
func ByName(name string) (*Link, error) {
	name, _, _ = strings.Cut(strings.TrimSpace(name), "@")
	if name == "" || len(name) > 127 {
		return nil, ErrNoLink
	}
	return found(routing().LinkByName(name))
}

// Links lists Home's links.
func Links() ([]*Link, error) {
	all, err := netlink.LinkList() // on a socket of its own, as it can take long
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	links := make([]*Link, len(all))
	for i, raw := range all {
		links[i] = linkOf(raw)
	}
	return links, nil
}

// Tag gives a link an alternative name. That tells it from a later link with
// the same index or name, which a hardware address would not.
func (l *Link) Tag(tag string) error {
	if slices.Contains(l.Tags, tag) {
		return nil
	}
	return routing().LinkAddAltName(l.raw, tag)
}

// Untag undoes Tag.
func (l *Link) Untag(tag string) error { return routing().LinkDelAltName(l.raw, tag) }

// Tagged returns the link at an index if it has the tag, and otherwise ErrNoLink.
func Tagged(index int, tag string) (*Link, error) {
	l, err := ByIndex(index)
	if err == nil && !slices.Contains(l.Tags, tag) {
		return nil, ErrNoLink
	}
	return l, err
}

// Guardable says why the link is not the node's end of a sandbox's veth or tap.
func (l *Link) Guardable() error {
	a := l.raw.Attrs()
	tuntap, isTuntap := l.raw.(*netlink.Tuntap)
	switch kind := l.raw.Type(); {
	case a.Flags&net.FlagLoopback != 0 || kind == "device" || kind == "bond" || kind == "vlan":
		return errors.New("it is the host's own (give the node's end of a sandbox's veth, or its tap)")
	case kind == "bridge":
		return errors.New("it is a bridge, which all its ports share (give the sandbox's own port; `ip link show master " + l.Name + "` lists them)")
	case isTuntap && tuntap.Mode != netlink.TUNTAP_MODE_TAP:
		return errors.New("it is a tun device, and only a tap carries frames")
	case kind != "veth" && !isTuntap:
		return fmt.Errorf("it is a %s, and only a veth or a tap has an end that the node controls (give the sandbox's cgroup instead)", kind)
	case kind == "veth" && l.PeerNetns < 0:
		return errors.New("its other end is in the node's own namespace (move that into the sandbox first)")
	case a.Xdp != nil && a.Xdp.Attached:
		return errors.New("it has an XDP program, which sees frames first and can send them on")
	}
	routes, err := routesOver(l.Index)
	if slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Gw != nil && prefixOf(r.Dst).Bits() <= 0 }) {
		return errors.New("it is the host's own: the node's default route goes over it")
	}
	return err
}

func routesOver(index int) ([]netlink.Route, error) {
	routes, err := routing().RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{LinkIndex: index}, netlink.RT_FILTER_OIF)
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		err = nil
	}
	return routes, err
}

func prefixOf(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	addr, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(addr.Unmap(), bits)
}

// Routed returns the addresses that the node routes to the link or, if it is
// a bridge's port, to that bridge. Then others may have them too.
func (l *Link) Routed() (prefixes []netip.Prefix, shared bool, err error) {
	master := l.raw.Attrs().MasterIndex
	routes, err := routesOver(cmp.Or(master, l.Index))
	for _, r := range routes {
		if p := prefixOf(r.Dst); p.Bits() > 0 && !p.Addr().IsMulticast() && !p.Addr().IsLinkLocalUnicast() {
			prefixes = append(prefixes, p)
		}
	}
	return prefixes, master != 0, err
}

// Forwarded returns what the node routes through each router that is behind the link.
func (l *Link) Forwarded() (map[netip.Addr][]netip.Prefix, error) {
	routes, err := routing().RouteList(l.raw, netlink.FAMILY_ALL)
	forwarded := map[netip.Addr][]netip.Prefix{}
	for _, route := range routes {
		if router, is := netip.AddrFromSlice(route.Gw); is && route.Dst != nil && prefixOf(route.Dst).Bits() > 0 {
			forwarded[router.Unmap()] = append(forwarded[router.Unmap()], prefixOf(route.Dst))
		}
	}
	return forwarded, err
}

// Facing returns the node's own address towards one that it routes straight to the link or its bridge. Otherwise it is not valid.
func (l *Link) Facing(addr netip.Addr) (own netip.Addr) {
	routes, err := routing().RouteGet(addr.AsSlice())
	if err == nil && len(routes) > 0 && routes[0].Gw == nil && routes[0].LinkIndex == cmp.Or(l.raw.Attrs().MasterIndex, l.Index) && !addr.IsLinkLocalUnicast() {
		own, _ = netip.AddrFromSlice(routes[0].Src)
	}
	return own.Unmap()
}

// An Exit is an interface by which packets can leave a namespace.
type Exit struct {
	Index     int
	Name      string
	Addresses []netip.Prefix
	NodeEnd   *Link // nil unless it is a veth that ends in Home
	// Inward says that it is a tap through which nothing is routed further, as a guest's is.
	Inward bool

	peerNetns int // as the namespace numbers it, or -1
}

// Exits lists the namespace's exits.
func (ns *Namespace) Exits() (exits []Exit, err error) {
	var links []netlink.Link
	var addrs []netlink.Addr
	var routes []netlink.Route
	err = ns.Do(func() error {
		inside, err := netlink.NewHandle(unix.NETLINK_ROUTE)
		if err != nil {
			return err
		}
		defer inside.Close()
		if links, err = inside.LinkList(); err == nil {
			addrs, err = inside.AddrList(nil, netlink.FAMILY_ALL)
		}
		if err == nil && slices.ContainsFunc(links, func(l netlink.Link) bool { return l.Type() == "tuntap" }) {
			routes, err = inside.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
		}
		return err
	})
	for _, raw := range links {
		inner := linkOf(raw)
		kind, isVeth := raw.Type(), inner.PeerNetns >= 0
		if raw.Attrs().Flags&net.FlagLoopback != 0 || !isVeth && (!inner.Up || kind == "veth" || kind == "bridge" || kind == "dummy") {
			continue
		}
		exit := Exit{Index: inner.Index, Name: inner.Name, peerNetns: inner.PeerNetns}
		exit.Inward = kind == "tuntap" && !slices.ContainsFunc(routes, func(r netlink.Route) bool {
			return r.LinkIndex == inner.Index && (r.Gw != nil || r.Dst == nil || prefixOf(r.Dst).Bits() < 8)
		})
		for _, addr := range addrs {
			if own := prefixOf(addr.IPNet).Addr(); addr.LinkIndex == inner.Index {
				exit.Addresses = append(exit.Addresses, netip.PrefixFrom(own, own.BitLen()))
			}
		}
		if outer, absent := ByIndex(inner.PeerIndex); isVeth && absent == nil && outer.PeerIndex == inner.Index && outer.LeadsTo(ns) {
			exit.NodeEnd = outer
		}
		exits = append(exits, exit)
	}
	return exits, err
}

// Beyond opens the other namespace, if one can be found, to which an exit leads that is a veth and does not end in Home.
func (ns *Namespace) Beyond(exit Exit) (*Namespace, bool) {
	if exit.NodeEnd != nil || exit.peerNetns < 0 {
		return nil, false
	}
	return Find(nil, func(other *Namespace) bool {
		id := -1
		_ = ns.Do(func() (err error) { // then it is not that one
			id, err = netlink.GetNetNsIdByFd(other.FD())
			return err
		})
		return id == exit.peerNetns && !IsHome(other.Inode)
	})
}

// LeadsTo reports whether the link is a veth whose other end is in a namespace.
func (l *Link) LeadsTo(ns *Namespace) bool {
	id, err := routing().GetNetNsIdByFd(ns.FD())
	return err == nil && id >= 0 && id == l.PeerNetns
}
