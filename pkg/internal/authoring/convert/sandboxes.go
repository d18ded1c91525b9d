package convert

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/authoring/draft"
	"github.com/seamwall/seamwall/pkg/policy"
)

func isSRT(v value) bool { return v.get("network").has("allowedDomains", "deniedDomains") }

func fromSRT(d *draft.Draft, v value) error {
	flagOthers(d, "", v, "network", "$schema", "ignoreViolations")
	return fromProxySettings(d, "network.", v.get("network"))
}

// fromProxySettings reads the section that sandbox-runtime and Claude Code share. Their proxies carry TCP alone.
func fromProxySettings(d *draft.Draft, where string, network value) (err error) {
	for _, domain := range network.get("allowedDomains").texts() {
		allow(d, domain, policy.Rule{Ports: draft.AnyPort})
	}
	for _, domain := range network.get("deniedDomains").texts() {
		err = cmp.Or(err, deny(d, domain))
	}
	// Nothing outside can connect to such a sandbox.
	if d.Callers = []netip.Prefix{}; network.get("allowLocalBinding").v == true {
		d.Callers = prefixes("127.0.0.0/8", "::1/128")
	}
	flagOthers(d, where, network, "allowedDomains", "deniedDomains", "deniedDomainReasons", "deniedResolvedAddresses", "allowLocalBinding")
	return cmp.Or(err, denyPrefixes(d, network.get("deniedResolvedAddresses").texts(), nil))
}

func isClaudeCode(v value) bool {
	return v.get("sandbox").has("network", "enabled") || v.get("permissions").has("allow", "deny", "ask")
}

var webFetch = regexp.MustCompile(`^WebFetch\(\s*domain:(.*)\)$`)

func fromClaudeCode(d *draft.Draft, v value) error {
	err := fromProxySettings(d, "sandbox.network.", v.get("sandbox", "network"))
	flagOthers(d, "sandbox.", v.get("sandbox"), "network", "enabled")
	barred := slices.ContainsFunc(slices.Concat(v.get("permissions", "deny").texts(), v.get("permissions", "ask").texts()), func(rule string) bool {
		return strings.HasPrefix(rule, "WebFetch") && !webFetch.MatchString(rule)
	})
	for _, list := range []string{"allow", "deny", "ask"} {
		for _, rule := range v.get("permissions", list).texts() {
			switch match := webFetch.FindStringSubmatch(rule); {
			case match != nil && list == "allow" && barred:
				d.Flagf("WebFetch's domains are left out, as the tool itself is under deny or ask")
			case match != nil && list == "allow":
				allow(d, match[1], policy.Rule{Ports: draft.AnyPort})
			case match != nil: // nobody is there to be asked
				err = cmp.Or(err, deny(d, strings.TrimSpace(match[1])))
			case strings.HasPrefix(rule, "WebFetch") && list == "allow":
				d.Flagf("a rule that allows WebFetch without domain: is left out")
			default:
				d.Remarkf("permissions for tools, other than WebFetch's domains, are not carried over")
			}
		}
	}
	d.Remarkf("Claude Code's own API is not in its sandbox's list (add the preset claude-code@1 to run all of it as a task)")
	return err
}

var e2bSwitch = []string{"allowInternetAccess", "allow_internet_access"}

func isE2B(v value) bool {
	lists := []string{"allowOut", "denyOut", "allow_out", "deny_out"}
	return v.has(e2bSwitch...) || v.has(lists...) || v.get("network").has(lists...)
}

// In E2B an allowance beats a denial, what neither names is allowed, and a name holds only for HTTP and TLS.
func fromE2B(d *draft.Draft, v value) error {
	network := v
	if v.get("network").isSet() {
		network = v.get("network")
		flagOthers(d, "network.", network, "allowOut", "denyOut", "allow_out", "deny_out")
	}
	var allowed []netip.Prefix
	for _, entry := range network.first("allowOut", "allow_out").texts() {
		if parsed, err := parsePrefixes(entry); err == nil {
			allowed = append(allowed, parsed...)
		} else {
			allow(d, entry, policy.Rule{Ports: []policy.PortRange{draft.Port(80), draft.Port(443)}})
		}
	}
	d.Allow(policy.Rule{To: destinations(allowed), Ports: draft.AnyPort, Protocol: policy.AnyProtocol}, "")
	denials := network.first("denyOut", "deny_out").texts()
	denied, _ := parsePrefixes(denials...) // denyPrefixes says what is wrong
	if internet := v.first(e2bSwitch...); internet.isSet() && internet.v != true || len(without(everywhere[:1], denied)) == 0 {
		return nil
	}
	allowInternet(d)
	return denyPrefixes(d, denials, allowed)
}

func vercelPolicy(v value) value {
	if nested := v.first("networkPolicy", "network_policy"); nested.isSet() {
		return nested
	}
	return v
}

func isVercel(v value) bool {
	v = vercelPolicy(v)
	return v.has("allow", "subnets", "allowedDomains", "allowedCIDRs", "deniedCIDRs") || slices.Contains([]string{"allow-all", "deny-all"}, cmp.Or(v.get("mode").text(), v.text()))
}

// Vercel knows a name by its TLS hello. This takes its SDK's form and its API's.
func fromVercel(d *draft.Draft, v value) error {
	v = vercelPolicy(v)
	switch mode := cmp.Or(v.get("mode").text(), v.text()); {
	case mode == "allow-all":
		allowInternet(d)
		return nil
	case mode == "deny-all":
		return nil
	case !v.isObject():
		return errors.New("the network policy is not allow-all, deny-all or an object")
	}
	domains, rules := v.first("allow", "allowedDomains").texts(), map[string][]string{}
	if v.get("allow").isObject() {
		domains = v.get("allow").keys()
	}
	for _, domain := range v.get("allow").keys() {
		for _, rule := range v.get("allow", domain).items() {
			rules[domain] = append(rules[domain], rule.others("match")...)
		}
	}
	for _, kind := range v.others("mode", "allow", "subnets", "allowedDomains", "allowedCIDRs", "deniedCIDRs") {
		d.Flagf("%s is not carried over", kind)
		for _, rule := range v.get(kind).items() {
			rules[rule.get("domain").text()] = append(rules[rule.get("domain").text()], kind)
		}
	}
	var err error
	for _, domain := range slices.Sorted(maps.Keys(rules)) {
		if domain == "" || len(rules[domain]) == 0 {
			continue
		} else if !slices.ContainsFunc(rules[domain], func(kind string) bool { return kind != "transform" && kind != "injectionRules" }) {
			d.Flagf("the headers that are added for %.100q are not carried over", domain)
			continue
		}
		// A wildcard could let it in otherwise.
		d.Flagf("%.100q is denied, as the source filters or diverts its requests", domain)
		err = cmp.Or(err, deny(d, domain))
	}
	for _, domain := range domains {
		allow(d, domain, policy.Rule{})
	}
	subnets, bad := parsePrefixes(slices.Concat(v.get("subnets", "allow").texts(), v.get("allowedCIDRs").texts())...)
	if d.Allow(policy.Rule{To: destinations(subnets), Ports: draft.AnyPort, Protocol: policy.AnyProtocol}, ""); bad != nil {
		d.Flagf("an allowed subnet is left out: %v", bad)
	}
	return cmp.Or(err, denyPrefixes(d, slices.Concat(v.get("subnets", "deny").texts(), v.get("deniedCIDRs").texts()), nil))
}
