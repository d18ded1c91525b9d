package survey

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

func (s *survey) addLinks() error {
	for _, name := range s.Interfaces {
		if err := s.addNamed(name); err != nil {
			return fault.Conflict.Errorf("interface %.140q cannot be attached: %v", name, err)
		}
	}
	if len(s.Interfaces) == 0 && len(s.Addresses) > 0 {
		for i, link := range s.Links {
			s.Links[i].Sources = s.sources(link.Sources)
		}
	}
	return nil
}

func isRoutable(p netip.Prefix) bool { return !p.Addr().IsLinkLocalUnicast() }

// sources puts the addresses that were given, if any, in place of the routable ones that were found.
func (s *survey) sources(found []netip.Prefix) []netip.Prefix {
	if len(s.Addresses) == 0 {
		return found
	}
	return append(slices.Clone(s.Addresses), slices.DeleteFunc(slices.Clone(found), isRoutable)...)
}

func (s *survey) addNamed(name string) error {
	l, err := network.ByName(name)
	if errors.Is(err, network.ErrNoLink) {
		return fmt.Errorf("the daemon's network namespace has no such interface (%s)", suggestLink(name))
	} else if err != nil {
		return err
	}
	if err := l.Guardable(); err != nil {
		return err
	}
	link := state.Link{Index: l.Index, Name: l.Name}
	if l.PeerNetns >= 0 {
		if link, err = s.across(l); err != nil {
			return err
		}
	}
	behind, err := s.routers(l, link.Sources)
	if err != nil {
		return err
	}
	for _, own := range link.Sources {
		if len(s.Addresses) > 0 && isRoutable(own) && !slices.Contains(behind, own) && !slices.ContainsFunc(s.Addresses, own.Overlaps) {
			s.warn("the other end of %s has the address %s, which --address leaves out", l.Name, own.Addr())
		}
	}
	if known := s.Link(l.Index); known != nil && !slices.ContainsFunc(link.Sources, isRoutable) {
		link.Sources = known.Sources
	}
	if link.Sources = s.sources(link.Sources); len(s.Addresses) == 0 && !slices.ContainsFunc(link.Sources, isRoutable) {
		routed, shared, err := l.Routed()
		switch {
		case err != nil:
			return err
		case len(routed) == 0:
			return errors.New("the sandbox's address is not known, as the node routes nothing there (give --address)")
		case shared:
			s.warn("it may send from any address of the bridge that %s is on (give --address)", l.Name)
		}
		link.Sources = append(link.Sources, routed[:min(len(routed), maxAddresses)]...)
	}
	for _, source := range behind[:min(len(behind), maxAddresses)] {
		if !slices.Contains(link.Sources, source) {
			link.Sources = append(slices.Clip(link.Sources), source)
		}
	}
	s.PutLink(link)
	return nil
}

// routers is for a namespace that forwards a guest's packets, and asks for its neighbours under an address of its own. It returns
// that address if the guest's was given, and otherwise the guest's. Only the node's routes are believed.
func (s *survey) routers(l *network.Link, own []netip.Prefix) (sources []netip.Prefix, err error) {
	forwarded, err := l.Forwarded()
	for _, addr := range slices.SortedFunc(maps.Keys(forwarded), netip.Addr.Compare) {
		router := netip.PrefixFrom(addr, addr.BitLen())
		if slices.ContainsFunc(forwarded[addr], func(p netip.Prefix) bool { return slices.ContainsFunc(s.Addresses, p.Overlaps) }) {
			sources = append(sources, router)
		} else if len(s.Addresses) == 0 && slices.Contains(own, router) {
			sources = append(sources, forwarded[addr]...)
		}
	}
	return sources, err
}

// serveBeyond has names checked in a namespace below the task's own, whose sockets its cgroup's programs do not leave to its link.
func (s *survey) serveBeyond(ns *network.Namespace, exit network.Exit) error {
	nested, found := ns.Beyond(exit)
	if !found {
		return nil
	}
	defer nested.Close()
	known, _, err := s.namespace(nested)
	known.Served = err == nil
	return err
}

// across looks at the other end of a veth. The link can be guarded without finding that.
func (s *survey) across(l *network.Link) (state.Link, error) {
	ns, found := network.Find(s.processes, l.LeadsTo)
	if !found {
		return state.Link{Index: l.Index, Name: l.Name}, nil
	}
	defer ns.Close()
	if ns.Inode == network.InodeOf(1) {
		return state.Link{}, errors.New("it is the host's own: it leads to the network namespace of process 1")
	}
	known, exits, err := s.namespace(ns)
	if err != nil {
		return state.Link{}, err
	}
	link := state.Link{Index: l.Index, Name: l.Name}
	cookie := known.Cookie
	for _, exit := range exits {
		switch {
		case exit.NodeEnd != nil && exit.NodeEnd.Index == l.Index:
			link = LinkOf(exit, cookie)
		case len(s.Attachment.Cgroups) > 0 && len(s.Namespaces) < maxNamespaces:
			err = errors.Join(err, s.serveBeyond(ns, exit))
		case len(s.Attachment.Cgroups) == 0 && !s.guards(exit) && !exit.Inward:
			s.warn("the namespace behind %s can also send over its %s, which is not guarded", l.Name, exit.Name)
		}
	}
	return link, err
}

// guards reports whether an exit's other end is, or is about to be, the task's.
func (s *survey) guards(exit network.Exit) bool {
	return exit.NodeEnd != nil && (s.Link(exit.NodeEnd.Index) != nil || slices.ContainsFunc(s.Interfaces, func(name string) bool {
		l, err := network.ByName(name)
		return err == nil && l.Index == exit.NodeEnd.Index
	}))
}

// LinkOf returns the node's end of an exit from the namespace with a cookie.
func LinkOf(exit network.Exit, cookie uint64) state.Link {
	return state.Link{
		Index: exit.NodeEnd.Index, Name: exit.NodeEnd.Name, Netns: cookie, Inner: exit.Index,
		Sources: exit.Addresses[:min(len(exit.Addresses), maxAddresses)],
	}
}

// HasAddress reports whether a link's task can send beyond the link.
func HasAddress(link *state.Link) bool { return slices.ContainsFunc(link.Sources, isRoutable) }

func suggestLink(name string) string {
	links, _ := network.Links() // then there is nothing to suggest
	var names []string
	for _, l := range links {
		names = append(names, l.Name)
	}
	if near, found := text.Nearest(name, names); found {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return "give the node's end, as `ip link` lists it"
}
