package config

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/sink"
	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

const maxSinks = 16

func (d *decoder) sinks(n *yaml.Node) (sinks []sink.Config) {
	items := slices.DeleteFunc(slices.Clone(yamlfile.Items(n)), yamlfile.IsNull)
	if len(items) > maxSinks {
		d.Failf(n, "there are more sinks than the limit of %d", maxSinks)
		return nil
	}
	lines := map[string]int{}
	for _, item := range items {
		c := d.sink(item)
		if first, repeated := lines[c.Name]; repeated && c.Name != "" {
			d.Failf(item, "the sink on line %d is also named %q (give each a name of its own)", first, c.Name)
		}
		sinks, lines[c.Name] = append(sinks, c), item.Line
	}
	return sinks
}

func (d *decoder) sink(n *yaml.Node) (c sink.Config) {
	var from string
	before, saysCheckpoints := len(d.Errors), false
	d.Fields(n, yamlfile.Fields{
		"name":     yamlfile.Into(d, &c.Name, name("sink")),
		"type":     yamlfile.Into(d, &c.Type, yamlfile.OneOf("type of sink", sink.Stdout, sink.Webhook, sink.OTLP)),
		"url":      yamlfile.Into(d, &c.URL, parseURL),
		"ca":       yamlfile.Into(d, &c.Roots, d.roots),
		"headers":  func(n *yaml.Node) { c.Headers = d.headers(n) },
		"secret":   func(n *yaml.Node) { c.SecretFile = d.secret(n) },
		"kinds":    func(n *yaml.Node) { c.Kinds = words(d, n, "kind", event.Kinds()) },
		"verdicts": func(n *yaml.Node) { c.Verdicts = words(d, n, "verdict", event.Verdicts()) },
		"from":     yamlfile.Into(d, &from, yamlfile.OneOf("place to begin", "now", "start")),
		"checkpoints": func(n *yaml.Node) {
			c.Checkpoints, saysCheckpoints = yamlfile.Scalar(d, n, yamlfile.ParseBool)
		},
	})
	if saysCheckpoints && !c.Checkpoints && len(c.Kinds)+len(c.Verdicts) == 0 {
		c.Kinds = slices.DeleteFunc(event.Kinds(), func(kind event.Kind) bool { return kind == event.KindCheckpoint })
	}
	switch c.Name, c.FromStart = cmp.Or(c.Name, string(c.Type)), from == "start"; {
	case len(d.Errors) > before:
	case c.Type == "":
		d.Failf(n, "the sink has no type (add type: stdout, webhook or otlp)")
	case c.Type == sink.Stdout && (c.URL != nil || c.Roots != nil || c.Headers != nil):
		d.Failf(n, "url, ca and headers mean nothing for type: stdout (remove them)")
	case c.Type != sink.Stdout && c.URL == nil:
		d.Failf(n, "the sink has no url")
	case c.Type == sink.Webhook && c.SecretFile == "":
		d.Failf(n, "a webhook is signed, so it needs secret: {file: PATH}")
	case c.Type != sink.Webhook && c.SecretFile != "":
		d.Failf(n, "only a webhook has a secret (give a token as headers: {Authorization: {file: PATH}})")
	case c.Type == sink.OTLP && c.URL.Port() == "4317":
		d.Failf(n, "port 4317 is OTLP over gRPC, and the sink speaks HTTP (use 4318)")
	case c.Roots != nil && c.URL.Scheme != "https":
		d.Failf(n, "ca means nothing for an http url (use https)")
	}
	return c
}

func words[T ~string](d *decoder, n *yaml.Node, what string, valid []T) (list []T) {
	if len(yamlfile.Items(n)) == 0 {
		d.Failf(n, "the list is empty (remove it for every %s)", what)
	}
	for _, item := range yamlfile.Items(n) {
		if word, ok := yamlfile.Scalar(d, item, yamlfile.OneOf(what, valid...)); ok {
			list = append(list, word)
		}
	}
	return list
}

// parseURL never quotes the address, which may hold a token.
func parseURL(s string) (*url.URL, error) {
	u, err := url.Parse(s)
	switch {
	case !strings.HasPrefix(strings.ToLower(s), "http://") && !strings.HasPrefix(strings.ToLower(s), "https://"):
		return nil, errors.New("the url must begin with https:// or http://")
	case err != nil || strings.ContainsAny(s, " \t<>"):
		return nil, errors.New("the url is not valid (look at its port, and for a space or a stray %)")
	case u.Hostname() == "":
		return nil, errors.New("the url has no host")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "443"), 10, 16); err != nil || port == 0 {
		return nil, errors.New("the url's port is not between 1 and 65535")
	}
	return u, nil
}

func (d *decoder) roots(s string) (*x509.CertPool, error) {
	path, err := d.path(s)
	if err != nil {
		return nil, err
	}
	content, err := yamlfile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _ := yamlfile.DecodeText(content) // empty if it is not text
	roots := x509.NewCertPool()
	if certificate, err := x509.ParseCertificate(content); err == nil {
		roots.AddCert(certificate)
	} else if !roots.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return roots, nil
}

// file reads {file: PATH}. It quotes no other field, which may be the secret itself.
func (d *decoder) file(n *yaml.Node) (path string) {
	before := len(d.Errors)
	if pairs := yamlfile.Resolve(n).Content; len(pairs) != 2 || !strings.EqualFold(pairs[0].Value, "file") {
		d.Failf(n, "expected {file: PATH}")
		return ""
	}
	if d.Fields(n, yamlfile.Fields{"file": yamlfile.Into(d, &path, d.secretPath)}); path == "" && len(d.Errors) == before {
		d.Failf(n, "expected {file: PATH}")
	}
	return path
}

var secretSyntax = regexp.MustCompile(`^(?i)(whsec_|(bearer|basic|token|apikey) )`)

func (d *decoder) secretPath(s string) (string, error) {
	if secretSyntax.MatchString(s) {
		return "", errors.New("this is the secret, not its path (put it in a file that only root can read)")
	}
	return d.path(s)
}

func (d *decoder) secret(n *yaml.Node) string {
	if yamlfile.Resolve(n).Kind != yaml.MappingNode {
		d.Failf(n, "a secret is kept in a file of its own (write secret: {file: PATH})")
		return ""
	}
	path := d.file(n)
	if path != "" {
		if _, err := sink.ReadSecrets(path); err != nil {
			d.Failf(n, "%v", err)
		}
	}
	return path
}

// ownHeaders are those that a sink sets itself.
var ownHeaders = []string{"host", "content-type", "content-length", "content-encoding", "webhook-id", "webhook-timestamp", "webhook-signature"}

func (d *decoder) headers(n *yaml.Node) map[string]sink.Value {
	headers := map[string]sink.Value{}
	d.Pairs(n, func(key, n *yaml.Node) {
		var value sink.Value
		if yamlfile.Resolve(n).Kind == yaml.MappingNode {
			value.File = d.file(n)
		} else {
			value.Text, _ = yamlfile.Scalar(d, n, func(s string) (string, error) { return s, nil })
		}
		if _, err := value.Read(); err != nil {
			d.Failf(n, "%v", err)
		} else if !httpguts.ValidHeaderFieldName(key.Value) {
			d.Failf(key, "this cannot name a header (write Name: value, with a space after the colon)")
		} else if slices.Contains(ownHeaders, strings.ToLower(key.Value)) {
			d.Failf(key, "the sink sets %s itself (remove it)", key.Value)
		}
		headers[key.Value] = value
	})
	return headers
}
