package convert

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/authoring/draft"
	"github.com/seamwall/seamwall/pkg/policy"
)

func isCilium(v value) bool {
	return slices.Contains([]string{"CiliumNetworkPolicy", "CiliumClusterwideNetworkPolicy"}, v.get("kind").text())
}

// fromCilium makes a policy for each rule. Any of them may select the same pods, so each gets every denial in the file.
func fromCilium(documents []value, name string) (drafts []*draft.Draft, _ error) {
	var denials []policy.Rule
	var widened bool
	for _, document := range documents {
		for _, spec := range slices.Concat(document.get("spec").items(), document.get("specs").items()) {
			for _, rule := range spec.get("egressDeny").items() {
				rules, exact, err := ciliumDenial(rule)
				if denials, widened = append(denials, rules...), widened || !exact; err != nil {
					return nil, fmt.Errorf("a denial cannot be carried over, and without it more would be allowed: %w", err)
				}
			}
			if len(spec.get("egress").items())+len(spec.get("egressDeny").items()) == 0 {
				continue
			} else if len(drafts) == maxPolicies {
				return nil, fmt.Errorf("it is over the limit of %d policies", maxPolicies)
			}
			d := newClusterDraft(document, name)
			for i, rule := range spec.get("egress").items() {
				addCiliumRule(d, fmt.Sprintf("%s: egress[%d]", d.Name, i), rule, lookupsOf(spec))
			}
			if spec.get("enableDefaultDeny", "egress").v == false {
				d.Flagf("%s leaves other traffic alone, and this refuses it", d.Name)
			}
			addCiliumIngress(d, spec)
			drafts = append(drafts, d)
		}
	}
	for _, d := range drafts {
		for _, rule := range denials {
			d.Deny(rule, "")
		}
		if widened {
			d.Flagf("a denial of what is inside the cluster is widened to every private address, or one of some ports to all")
		}
	}
	return drafts, nil
}

// ciliumAddresses returns those of a rule's peers, with "to" or "from" as its direction. Inner is true if it has others, within the cluster.
func ciliumAddresses(rule value, direction string) (all []netip.Prefix, inner bool, err error) {
	all, err = parsePrefixes(rule.get(direction + "CIDR").texts()...)
	for _, set := range rule.get(direction + "CIDRSet").items() {
		some, bad := block(set)
		if all, err = append(all, some...), cmp.Or(err, bad); len(set.others("cidr", "except")) > 0 {
			err = fmt.Errorf("%s is not in the file", set.others("cidr", "except")[0])
		}
	}
	for _, entity := range rule.get(direction + "Entities").texts() {
		some, outer := map[string][]netip.Prefix{"all": everywhere, "world": everywhere, "world-ipv4": everywhere[:1], "world-ipv6": everywhere[1:]}[entity]
		if entity != "all" {
			some = without(some, inside)
		}
		all, inner = append(all, some...), inner || !outer
	}
	return all, inner || slices.ContainsFunc([]string{"Endpoints", "Services", "Nodes"}, func(kind string) bool { return len(rule.get(direction+kind).items()) > 0 }), err
}

var ciliumPeers = []string{"toCIDR", "toCIDRSet", "toEntities", "toEndpoints", "toServices", "toNodes", "toFQDNs"}

func ciliumDenial(rule value) (rules []policy.Rule, exact bool, err error) {
	if others := rule.others(slices.Concat(ciliumPeers[:6], []string{"toPorts", "icmps"})...); len(others) > 0 {
		return nil, false, fmt.Errorf("it has %s", others[0])
	}
	all, inner, err := ciliumAddresses(rule, "to")
	// The world is whatever is outside the cluster, at a private address too.
	if inner || slices.ContainsFunc(rule.get("toEntities").texts(), func(entity string) bool { return strings.HasPrefix(entity, "world") }) {
		all = append(all, inside...)
	}
	var ports []value
	for _, entry := range rule.get("toPorts").items() {
		ports = append(ports, entry.get("ports").items()...)
	}
	switch {
	case len(ports) == 0 && len(rule.get("icmps").items()) > 0:
		return nil, true, nil
	case len(ports) > 0 && !slices.ContainsFunc(rule.others(), func(key string) bool { return slices.Contains(ciliumPeers, key) }):
		all = everywhere
	}
	rules, unnumbered := portRules(ports, policy.AnyProtocol)
	if unnumbered != nil {
		rules, _ = portRules(nil, "")
	}
	for i := range rules {
		rules[i].To = destinations(without(all, nil))
	}
	return rules, !inner && unnumbered == nil, err
}

// lookupsOf returns the patterns of the names that a policy lets be looked up. With none, another policy may say.
func lookupsOf(spec value) (patterns []string) {
	for _, rule := range spec.get("egress").items() {
		for _, entry := range rule.get("toPorts").items() {
			for _, name := range entry.get("rules", "dns").items() {
				patterns = append(patterns, ciliumName(name))
			}
		}
	}
	return patterns
}

func ciliumName(v value) string {
	return strings.ToLower(strings.TrimSuffix(v.first("matchName", "matchPattern").text(), "."))
}

// covers reports whether one of Cilium's patterns matches all that another does.
func covers(pattern, name string) bool {
	if base, deep := strings.CutPrefix(pattern, "**."); deep || pattern == "*" {
		return !deep || strings.HasSuffix(name, "."+base)
	}
	matched, _ := path.Match(strings.ReplaceAll(pattern, ".", "/"), strings.ReplaceAll(name, ".", "/")) // a bad pattern matches nothing
	return matched && !strings.HasPrefix(name, "**") && name != "*"
}

func addCiliumRule(d *draft.Draft, where string, rule value, lookups []string) {
	if others := rule.others(append([]string{"toPorts"}, ciliumPeers...)...); len(others) > 0 {
		d.Flagf("%s is left out, as it has %s", where, others[0])
		return
	}
	var rules []policy.Rule
	if len(rule.get("toPorts").items()) == 0 {
		rules, _ = portRules(nil, "")
	}
	for _, entry := range rule.get("toPorts").items() {
		some, err := portRules(entry.get("ports").items(), policy.AnyProtocol)
		if some = withoutDNS(d, some); len(some) > 0 && (len(entry.others("ports")) > 0 || !entry.isObject()) {
			d.Flagf("%s: ports on which the source looks into requests or server names are left out", where)
			continue
		} else if err != nil {
			d.Flagf("%s: a port is left out: %v", where, err)
		}
		rules = append(rules, some...)
	}
	if len(rules) == 0 {
		return
	}
	all, inner, err := ciliumAddresses(rule, "to")
	if err != nil {
		d.Flagf("%s: addresses are left out: %v", where, err)
	}
	if inner {
		d.Flagf("%s: what is inside the cluster is left out (allow a Service's name, with private: true)", where)
	}
	if !rule.has(ciliumPeers...) && len(rule.get("toPorts").items()) > 0 {
		all = everywhere
	}
	allowPrefixes(d, all, rules)
	for _, item := range rule.get("toFQDNs").items() {
		name := ciliumName(item)
		if len(lookups) > 0 && !slices.ContainsFunc(lookups, func(pattern string) bool { return covers(pattern, name) }) {
			d.Flagf("%s: %.100q is left out, as the source's DNS rules do not cover all of it", where, name)
			continue
		}
		for _, r := range rules {
			if strings.HasPrefix(name, "*.") {
				r.Depth = 1
			}
			allow(d, strings.Replace(name, "**.", "*.", 1), r)
		}
	}
}

func addCiliumIngress(d *draft.Draft, spec value) {
	if len(spec.get("ingress").items())+len(spec.get("ingressDeny").items()) == 0 {
		return
	}
	var callers []netip.Prefix
	whole := len(spec.get("ingressDeny").items()) == 0
	for _, rule := range spec.get("ingress").items() {
		all, inner, err := ciliumAddresses(rule, "from")
		usable := len(rule.others("fromCIDR", "fromCIDRSet", "fromEntities")) == 0 && len(spec.get("ingressDeny").items()) == 0
		if whole = whole && usable && !inner && err == nil; usable {
			callers = append(callers, all...)
		}
	}
	restrictCallers(d, callers, whole)
}
