package policy

import (
	"slices"

	"github.com/seamwall/seamwall/pkg/event"
)

const quicPort = 443

// A screen has the ports at which some name is denied, as one entry for each protocol.
type screen []*Entry

func screenOf(deny []*Entry) (s screen) {
	for _, protocol := range []Protocol{TCP, UDP} {
		var ports []PortRange
		for _, e := range deny {
			if e.To.Name != "" && (e.Protocol == protocol || e.Protocol == AnyProtocol) && (len(ports) == 0 || ports[len(ports)-1] != anyPort) {
				ports = append(ports, e.Ports...)
			}
		}
		if len(ports) > 0 {
			s = append(s, &Entry{Deny: true, Protocol: protocol, Ports: joined(ports)})
		}
	}
	return s
}

// joined returns the same ports in the fewest ranges.
func joined(ports []PortRange) []PortRange {
	slices.SortFunc(ports, func(a, b PortRange) int { return int(a.First) - int(b.First) })
	all := []PortRange{ports[0]}
	for _, r := range ports {
		if last := &all[len(all)-1]; int(r.First) <= int(last.Last)+1 {
			last.Last = max(last.Last, r.Last)
		} else {
			all = append(all, r)
		}
	}
	return all
}

func (ev *Evaluator) screens() []*Entry {
	all := slices.Clip(ev.screen)
	for _, b := range ev.bounds {
		all = append(all, b.deny.screen...)
	}
	return all
}

// screened has a flow that need not give a name held to the deny rules for any that it does give.
func (ev *Evaluator) screened(d Decision, port uint16, protocol Protocol) Decision {
	switch {
	case !d.Allowed || d.TLS || d.HTTP || d.Proxy || protocol == UDP && port != quicPort:
	case !slices.ContainsFunc(ev.screens(), func(e *Entry) bool { return e.covers(port, protocol) }):
	case protocol == UDP:
		return Decision{Reason: event.ReasonQUIC}
	default:
		d.Screen = true
	}
	return d
}
