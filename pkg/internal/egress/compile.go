package egress

import (
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

var protocols = []struct {
	number uint8
	name   policy.Protocol
}{{unix.IPPROTO_TCP, policy.TCP}, {unix.IPPROTO_UDP, policy.UDP}}

// spans tabulates a verdict over all ports. It asks once for each run of ports
// that no entry divides, and leaves out the verdicts that BPF gives by default.
func spans(entries []*policy.Entry, check func(uint16, policy.Protocol) policy.Decision) ([]kernel.Span, error) {
	starts := []int{0, 53, 54, 80, 81, 443, 444, 1 << 16} // the ports with rules of their own
	for _, e := range entries {
		for _, r := range e.Ports {
			starts = append(starts, int(r.First), int(r.Last)+1)
		}
	}
	slices.Sort(starts)
	if starts = slices.Compact(starts); len(starts) > 2*maxRangesPerDestination {
		return nil, fmt.Errorf("more than %d port ranges apply to %s", maxRangesPerDestination, entries[0].To)
	}

	var all []kernel.Span
	for _, protocol := range protocols {
		for i, start := range starts[:len(starts)-1] {
			d := check(uint16(start), protocol.name)
			if d.Reason == event.ReasonNotAllowed || d.Reason == event.ReasonNotResolver {
				continue
			}
			span := kernel.Span{Protocol: protocol.number, First: uint16(start), Last: uint16(starts[i+1] - 1), Reason: d.Reason, Checks: checksOf(d)}
			if n := len(all) - 1; n >= 0 && int(all[n].Last)+1 == start && all[n].Protocol == span.Protocol && all[n].Reason == span.Reason && all[n].Checks == span.Checks {
				all[n].Last = span.Last
			} else {
				all = append(all, span)
			}
		}
	}
	return all, nil
}

func checksOf(d policy.Decision) (checks kernel.Checks) {
	if d.TLS {
		checks |= kernel.CheckTLS
	}
	if d.HTTP {
		checks |= kernel.CheckHTTP
	}
	if d.Proxy {
		checks |= kernel.CheckProxy
	}
	return checks
}

// compileAddresses writes the rules that need no DNS. The ways to the gateway overrule the policy.
func compileAddresses(rules *kernel.Ruleset, ev *policy.Evaluator, ways map[netip.AddrPort]event.Reason) error {
	// 0.0.0.0/0 keeps ::/0 from covering IPv4, which is mapped into it. Loopback
	// is where a resolver at 0.0.0.0 or :: really is.
	prefixes := append(ev.Prefixes(), netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0"),
		netip.MustParsePrefix("127.0.0.1/32"), netip.MustParsePrefix("::1/128"))
	for _, addr := range append(policy.MetadataAddresses(), ev.Resolvers()...) {
		prefixes = append(prefixes, netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()))
	}
	for way := range ways {
		prefixes = append(prefixes, netip.PrefixFrom(way.Addr(), way.Addr().BitLen()))
	}

	classes := map[string]kernel.Class{fingerprint(nil): 0} // BPF knows that class 0 is empty
	total := 0
	for _, prefix := range prefixes {
		entries := ev.ForPrefix(prefix)
		for way := range ways {
			entries = append(entries, &policy.Entry{Ports: []policy.PortRange{{First: way.Port(), Last: way.Port()}}})
		}
		table, err := spans(entries, func(port uint16, protocol policy.Protocol) policy.Decision {
			if reason := ways[netip.AddrPortFrom(prefix.Addr(), port)]; reason != "" && prefix.IsSingleIP() && protocol == policy.TCP {
				return policy.Decision{Allowed: true, Reason: reason}
			}
			return ev.CheckPrefix(prefix, port, protocol)
		})
		if err != nil {
			return err
		}
		if d := ev.CheckCallers(prefix); !d.Allowed {
			table = append(table, kernel.Span{Protocol: kernel.Callers, Reason: d.Reason})
		}
		key := fingerprint(table)
		if _, known := classes[key]; !known {
			if total += len(table); total > maxSpans {
				return fmt.Errorf("the address rules combine into more than %d port ranges", maxSpans)
			}
			classes[key] = kernel.Class(len(classes))
			if err := rules.AddClass(classes[key], table); err != nil {
				return err
			}
		}
		if err := rules.AddPrefix(prefix, classes[key]); err != nil {
			return err
		}
	}
	return nil
}

// fingerprint is equal for equal tables.
func fingerprint(table []kernel.Span) string {
	var b []byte
	for _, s := range table {
		b = append(b, s.Protocol, byte(s.First>>8), byte(s.First), byte(s.Last>>8), byte(s.Last), byte(s.Checks), byte(len(s.Reason)))
		b = append(b, s.Reason...)
	}
	return string(b)
}
