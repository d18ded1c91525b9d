// Package config reads the daemon's config file.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/events/sink"
	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A Config holds what a file has set. The rest is zero, but for Log.
type Config struct {
	Node           string
	PolicyDir      string
	Catalogue      string
	Group          *user.Group // whose members may use the API
	DNSGrace       time.Duration
	MarkQuota      uint32
	MetricsAddress string
	Labels         []string           // of a container's or pod's own, those that go on its events
	MetricsLabels  []string           // of a task's, those that go on counters
	CA             *gateway.Authority // for the tasks that are attached; may be nil
	Log            eventlog.Limits
	Sinks          []sink.Config
	Kubernetes     *Kubernetes // nil unless the node's pods are followed
}

// Kubernetes says how to follow a node's pods.
type Kubernetes struct {
	Kubeconfig       string // by default, the daemon's own pod's account
	NRISocket        string
	ExemptNamespaces []string // whose pods no selector makes sandboxes of
	CgroupOnly       bool
	Secrets          []Binding
}

// Load reads a file, and checks the files that it names. What is wrong in it comes as yamlfile.Problems.
func Load(path string) (Config, error) {
	content, err := yamlfile.ReadFile(path)
	if err != nil {
		return Config{}, fmt.Errorf("read the config: %w", err)
	}
	return parse(path, content)
}

type decoder struct {
	yamlfile.Decoder
	dir string
}

func parse(path string, content []byte) (Config, error) {
	c := Config{Log: eventlog.DefaultLimits}
	documents, problem := yamlfile.Documents(content, "")
	if problem != nil {
		problem.File = path
		return c, *problem
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	d := &decoder{yamlfile.Decoder{File: path}, dir}
	if len(documents) > 1 {
		d.Failf(documents[1], "a config is one document (remove the --- above this line)")
	} else if len(documents) == 1 {
		d.config(documents[0], &c)
	}
	for _, problem := range d.Errors {
		err = errors.Join(err, problem)
	}
	return c, err
}

func (d *decoder) config(n *yaml.Node, c *Config) {
	d.Fields(n, yamlfile.Fields{
		"node":           yamlfile.Into(d, &c.Node, ParseNode),
		"policyDir":      yamlfile.Into(d, &c.PolicyDir, d.folder),
		"catalogue":      yamlfile.Into(d, &c.Catalogue, d.folder),
		"group":          yamlfile.Into(d, &c.Group, ParseGroup),
		"dnsGrace":       yamlfile.Into(d, &c.DNSGrace, duration(time.Second, 24*time.Hour)),
		"markQuota":      yamlfile.Into(d, &c.MarkQuota, ParseMarkQuota),
		"metricsAddress": yamlfile.Into(d, &c.MetricsAddress, ParseAddress),
		"labels":         func(n *yaml.Node) { c.Labels = d.labels(n, maxLabels) },
		"metrics":        func(n *yaml.Node) { d.metrics(n, c) },
		"ca":             func(n *yaml.Node) { c.CA = d.authority(n) },
		"log":            func(n *yaml.Node) { d.log(n, &c.Log) },
		"sinks":          func(n *yaml.Node) { c.Sinks = d.sinks(n) },
		"kubernetes":     func(n *yaml.Node) { c.Kubernetes = d.kubernetes(n) },
	})
}

func (d *decoder) kubernetes(n *yaml.Node) *Kubernetes {
	k := &Kubernetes{NRISocket: "/var/run/nri/nri.sock", ExemptNamespaces: []string{"kube-system"}}
	d.Fields(n, yamlfile.Fields{
		"kubeconfig": yamlfile.Into(d, &k.Kubeconfig, d.path),
		"nriSocket":  yamlfile.Into(d, &k.NRISocket, d.path),
		"secrets":    func(n *yaml.Node) { k.Secrets = d.bindings(n) },
		"cgroupOnly": yamlfile.Into(d, &k.CgroupOnly, yamlfile.ParseBool),
		"exemptNamespaces": func(n *yaml.Node) {
			k.ExemptNamespaces = nil
			for _, item := range yamlfile.Items(n) {
				namespace, _ := yamlfile.Scalar(d, item, name("namespace"))
				k.ExemptNamespaces = append(k.ExemptNamespaces, namespace)
			}
		},
	})
	return k
}

func (d *decoder) log(n *yaml.Node, l *eventlog.Limits) {
	var segment int64
	d.Fields(n, yamlfile.Fields{
		"maxSize":     yamlfile.Into(d, &l.MaxSize, size(256<<10, 1<<52)),
		"maxAge":      yamlfile.Into(d, &l.MaxAge, duration(time.Second, 100*365*24*time.Hour)),
		"segmentSize": yamlfile.Into(d, &segment, size(16<<10, 64<<20)),
		"signEvery":   yamlfile.Into(d, &l.SignEvery, duration(time.Second, 24*time.Hour)),
	})
	if l.SegmentSize = cmp.Or(segment, min(l.SegmentSize, l.MaxSize/8)); len(d.Errors) == 0 && l.SegmentSize > l.MaxSize/2 {
		d.Failf(n, "maxSize must hold two segments or more (raise it, or lower segmentSize)")
	}
}

// path takes a relative one from the config's folder.
func (d *decoder) path(s string) (string, error) {
	switch {
	case s == "":
		return "", errors.New("the path is empty")
	case s[0] == '~' || s[0] == '$':
		return "", fmt.Errorf("%s is not expanded here (write the whole path)", s[:1])
	case filepath.IsAbs(s):
		return s, nil
	}
	return filepath.Join(d.dir, s), nil
}

func (d *decoder) folder(s string) (string, error) {
	path, err := d.path(s)
	if err == nil {
		_, err = os.ReadDir(path)
	}
	return path, err
}

func duration(least, most time.Duration) func(string) (time.Duration, error) {
	return func(s string) (time.Duration, error) {
		parsed, err := policy.ParseDuration(s)
		if length := time.Duration(parsed); err == nil && (length < least || length > most) {
			err = fmt.Errorf("%s is not between %s and %.0fh", yamlfile.Quote(s), least, most.Hours())
		}
		return time.Duration(parsed), err
	}
}

func size(least, most policy.Size) func(string) (int64, error) {
	return func(s string) (int64, error) {
		var parsed policy.Size
		err := parsed.UnmarshalText([]byte(s))
		if err == nil && (parsed < least || parsed > most) {
			err = fmt.Errorf("%s is not between %s and %s", yamlfile.Quote(s), least, most)
		}
		return int64(parsed), err
	}
}

var nameSyntax = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

func name(of string) func(string) (string, error) {
	return func(s string) (string, error) {
		if len(s) > 253 || !nameSyntax.MatchString(s) {
			return "", fmt.Errorf("%s cannot name a %s (use letters, digits, dots, hyphens and underscores)", yamlfile.Quote(s), of)
		}
		return s, nil
	}
}

// ParseNode checks the name that a node's events carry.
func ParseNode(s string) (string, error) { return name("node")(s) }

// ParseGroup takes a group's name or number.
func ParseGroup(s string) (*user.Group, error) {
	if _, err := strconv.ParseUint(s, 10, 31); err == nil {
		return &user.Group{Gid: s}, nil
	}
	group, err := user.LookupGroup(s)
	if err != nil {
		return nil, fmt.Errorf("%w (make it with groupadd, or give its number)", err)
	}
	return group, nil
}

// ParseMarkQuota reads how many marked files a task may have.
func ParseMarkQuota(s string) (uint32, error) {
	quota, err := strconv.ParseUint(strings.NewReplacer(",", "", "_", "").Replace(s), 10, 32)
	if err != nil || quota < 100 || quota > 1<<24 {
		return 0, fmt.Errorf("%s is not between 100 and 16777216", yamlfile.Clip(s))
	}
	return uint32(quota), nil
}

// ParseAddress checks an address to listen on. A port alone is on the loopback.
func ParseAddress(s string) (string, error) {
	address := s
	if _, err := strconv.Atoi(s); err == nil {
		address = "127.0.0.1:" + s
	}
	host, port, err := net.SplitHostPort(address)
	_, named := netip.ParseAddr(host) // the daemon starts before names can be resolved
	if number, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil || number == 0 || named != nil && host != "" && host != "localhost" {
		return "", fmt.Errorf("%s is not an address to listen on (write 127.0.0.1:9477, or :9477 for every interface)", yamlfile.Quote(s))
	}
	return address, nil
}
