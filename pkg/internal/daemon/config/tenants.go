package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/events/metrics"
	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
	"github.com/seamwall/seamwall/pkg/policy"
)

const maxLabels, maxMetricsLabels = 12, 4

func (d *decoder) labels(n *yaml.Node, most int) (keys []string) {
	for _, item := range yamlfile.Items(n) {
		key, ok := yamlfile.Scalar(d, item, func(s string) (string, error) {
			if s == "" || len(s) > 63 || strings.ContainsAny(s, "=, ") {
				return "", fmt.Errorf("%s cannot be a label's key (write a list, like [tenant, example.com/team])", yamlfile.Quote(s))
			}
			return s, nil
		})
		if ok && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	if len(keys) > most {
		d.Failf(n, "the list is over the limit of %d labels", most)
	}
	return keys
}

func (d *decoder) metrics(n *yaml.Node, c *Config) {
	d.Fields(n, yamlfile.Fields{"labels": func(n *yaml.Node) {
		c.MetricsLabels = d.labels(n, maxMetricsLabels)
		if err := metrics.VetLabels(c.MetricsLabels); err != nil {
			d.Failf(n, "%v", err)
		}
	}})
}

// A Binding says where a cluster's policies may send one of the node's secrets, and for whom.
type Binding struct {
	File       string
	Hosts      []policy.Destination
	Namespaces []string // or "*"
}

func (d *decoder) bindings(n *yaml.Node) (bindings []Binding) {
	for _, item := range yamlfile.Items(n) {
		var b Binding
		before := len(d.Errors)
		d.Fields(item, yamlfile.Fields{
			"file": yamlfile.Into(d, &b.File, func(s string) (string, error) {
				if filepath.IsAbs(s) {
					return filepath.Clean(s), nil
				}
				return filepath.Join(policy.SecretsFolder, s), nil
			}),
			"hosts": func(n *yaml.Node) {
				for _, host := range yamlfile.Items(n) {
					to, _ := yamlfile.Scalar(d, host, parseHost)
					b.Hosts = append(b.Hosts, to)
				}
			},
			"namespaces": func(n *yaml.Node) {
				for _, namespace := range yamlfile.Items(n) {
					given, _ := yamlfile.Scalar(d, namespace, func(s string) (string, error) {
						if s == "*" {
							return s, nil
						}
						return name("namespace")(s)
					})
					b.Namespaces = append(b.Namespaces, given)
				}
			},
		})
		if len(d.Errors) == before && (b.File == "" || len(b.Hosts) == 0 || len(b.Namespaces) == 0) {
			d.Failf(item, `a secret needs a file, its hosts and its namespaces (write namespaces: ["*"] for all)`)
		}
		bindings = append(bindings, b)
	}
	return bindings
}

func parseHost(s string) (policy.Destination, error) {
	to, err := policy.ParseDestination(s)
	if to.Ports == (policy.PortRange{}) {
		to.Ports = policy.PortRange{First: 443, Last: 443}
	}
	if err == nil && (strings.HasPrefix(to.Name, "*") || to.Name == "" && !to.Prefix.IsSingleIP() || to.Ports.First != to.Ports.Last) {
		err = fmt.Errorf("%s is many hosts (give each name or address, with one port)", yamlfile.Quote(s))
	}
	return to, err
}
