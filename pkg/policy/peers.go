package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

func (d *decoder) resolvers(n *yaml.Node) []netip.Addr {
	var resolvers []netip.Addr
	for _, item := range yamlfile.Items(n) {
		addr, ok := yamlfile.Scalar(d, item, func(s string) (netip.Addr, error) {
			if withPort, err := netip.ParseAddrPort(s); err == nil && withPort.Port() == 53 {
				return withPort.Addr().Unmap(), nil
			}
			addr, err := netip.ParseAddr(s)
			if err != nil {
				return addr, fmt.Errorf("resolver %s is not an address (write it like 198.51.100.53; the port is always 53)", quote(s))
			}
			return addr.Unmap(), nil
		})
		if ok && !slices.Contains(resolvers, addr) {
			resolvers = append(resolvers, addr)
		}
		if len(resolvers) > maxResolvers {
			d.Failf(item, "the policy is over the limit of %d resolvers", maxResolvers)
			break
		}
	}
	return resolvers
}

func (d *decoder) proxies(n *yaml.Node) []Destination {
	if len(yamlfile.Items(n)) > maxProxies {
		d.Failf(n, "the policy is over the limit of %d proxies", maxProxies)
		return nil
	}
	var proxies []Destination
	for _, item := range yamlfile.Items(n) {
		if yamlfile.IsNull(item) {
			continue
		}
		if proxy, ok := yamlfile.Scalar(d, item, parseProxy); ok && !slices.Contains(proxies, proxy) {
			proxies = append(proxies, proxy)
		}
	}
	return proxies
}

func parseProxy(s string) (Destination, error) {
	if scheme, _, isURL := strings.Cut(s, "://"); isURL && !strings.EqualFold(scheme, "http") {
		return Destination{}, fmt.Errorf("what is asked of a %s proxy cannot be seen (list one that speaks plain HTTP)", quote(scheme))
	}
	proxy, err := ParseDestination(s)
	switch ports := proxy.Ports; {
	case err != nil:
	case strings.Contains(proxy.Name, "*") || proxy.Name == "" && !proxy.Prefix.IsSingleIP():
		err = fmt.Errorf("proxy %s is many hosts (give one name or address)", quote(s))
	case ports.First == 0 || ports.First != ports.Last || ports.First == dnsPort:
		err = fmt.Errorf("proxy %s needs one port, other than 53 (write it like proxy.example.com:3128)", quote(s))
	}
	return proxy, err
}

func (d *decoder) ingress(n *yaml.Node, in *Ingress) {
	d.Fields(n, yamlfile.Fields{"from": func(*yaml.Node) {}})
	if mapping := yamlfile.Resolve(n); mapping.Kind != yaml.MappingNode || len(d.Errors) > 0 {
		return
	}
	// Unlike other fields, this one means something when it is left empty.
	d.Pairs(n, func(_, list *yaml.Node) {
		in.From = []netip.Prefix{}
		seen := map[netip.Prefix]bool{}
		d.count(list, len(yamlfile.Items(list)))
		for _, item := range yamlfile.Items(list) {
			if d.Full() || yamlfile.IsNull(item) {
				continue
			}
			if caller, ok := yamlfile.Scalar(d, item, parseCaller); ok && !seen[caller] {
				seen[caller], in.From = true, append(in.From, caller)
			}
		}
	})
}

func parseCaller(s string) (netip.Prefix, error) {
	caller, err := ParseDestination(s)
	switch {
	case err != nil:
	case caller.Name != "":
		err = fmt.Errorf("a caller is known only by its address, and %s is a name (write it like 192.0.2.0/24)", quote(s))
	case caller.Ports != PortRange{}:
		err = fmt.Errorf("a caller has no port (write %s)", caller.Prefix)
	}
	return caller.Prefix, err
}
