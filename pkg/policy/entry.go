package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// An Entry is one destination of one rule, with the rule's defaults applied.
// Entries belong to their Evaluator, and must not be changed.
type Entry struct {
	To       Destination
	Ports    []PortRange
	Protocol Protocol
	Verify   Verify
	Deny     bool
	Private  bool
	Proxy    bool // it is one of egress.proxies
	Upstream bool // it is a credential's upstream; one that is an address is denied

	// A node can have millions of entries, so these are narrow.
	preset   bool
	depth    uint8
	rule     uint16
	requests *[]string
}

const _ = uint16(MaxDestinations) // a rule has at least one, so its index fits

func (r *Rule) entries(index int, deny bool) []*Entry {
	ports, protocol := []PortRange{{443, 443}}, cmp.Or(r.Protocol, TCP)
	if deny {
		ports, protocol = []PortRange{anyPort}, cmp.Or(r.Protocol, AnyProtocol)
	}
	if len(r.Ports) > 0 {
		ports = r.Ports
	}
	destinations := r.To
	if r.Preset != "" {
		_, preset, _ := lookupPreset(r.Preset) // the parser has found it
		destinations = slices.Concat(preset, r.To)
	}
	fromPreset := len(destinations) - len(r.To)
	for _, to := range r.To { // which programs take from /etc/hosts, so that it is never learned
		if to.Name == "localhost" && r.Requests == nil {
			destinations = append(slices.Clip(destinations), Destination{Prefix: netip.MustParsePrefix("127.0.0.1/32"), Ports: to.Ports}, Destination{Prefix: netip.MustParsePrefix("::1/128"), Ports: to.Ports})
		}
	}
	entries := make([]*Entry, len(destinations))
	for i, to := range destinations {
		entries[i] = &Entry{Deny: deny, To: to, Ports: ports, Protocol: protocol, Private: r.Private, Verify: r.Verify, rule: uint16(index), depth: uint8(r.Depth)}
		entries[i].preset = i < fromPreset
		if r.Requests != nil {
			entries[i].requests = &r.Requests
		}
		if to.Ports != (PortRange{}) {
			entries[i].Ports = []PortRange{to.Ports}
		}
	}
	return entries
}

func (e *Entry) String() string {
	list := "allow"
	switch {
	case e.Upstream:
		list = "credentials"
	case e.Deny:
		list = "deny"
	case e.Proxy:
		list = "proxies"
	}
	return fmt.Sprintf("%s[%d] (%s)", list, e.rule, e.To)
}

func (e *Entry) isWildcard() bool { return strings.HasPrefix(e.To.Name, "*") }

// isExact reports whether the entry allows a name that its policy spells out.
func (e *Entry) isExact() bool { return !e.Deny && !e.Proxy && !e.preset && !e.isWildcard() }

// HasRequests reports whether its rule lists them.
func (e *Entry) HasRequests() bool { return e.requests != nil }

// isServed reports whether the gateway judges the requests to the entry's name.
func (e *Entry) isServed() bool { return e.HasRequests() || e.Upstream && !e.Deny }

func (e *Entry) covers(port uint16, protocol Protocol) bool {
	return (e.Protocol == AnyProtocol || e.Protocol == protocol) &&
		slices.ContainsFunc(e.Ports, func(r PortRange) bool { return r.Contains(port) })
}

func (e *Entry) coversAll() bool {
	return e.Protocol == AnyProtocol && slices.Contains(e.Ports, anyPort)
}

// verifyOn says how a connection to the entry's name proves it on a port.
func (e *Entry) verifyOn(port uint16, protocol Protocol) Verify {
	switch {
	case e.Verify != "":
		return e.Verify
	case port == 443:
		return VerifyTLS
	case port == 80 && protocol == TCP:
		return VerifyHTTP
	}
	return VerifyNone
}
