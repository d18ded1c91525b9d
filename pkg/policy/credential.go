package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

// A Credential lets a task use a secret at one upstream, through the daemon's
// gateway, without having it. The task cannot reach that upstream by itself.
type Credential struct {
	Name     string `json:"name"`
	Upstream string `json:"upstream"` // an https URL, with or without a path
	// The upstream gets Prefix and the secret in Header or, with a Username, Basic authentication.
	Header   string    `json:"header,omitempty"`
	Prefix   string    `json:"prefix,omitempty"`
	Username string    `json:"username,omitempty"`
	Secret   FileRef   `json:"secret,omitzero"`   // without one, whoever starts the task lends it
	CA       FileRef   `json:"ca,omitzero"`       // in place of the node's roots
	Private  bool      `json:"private,omitempty"` // the upstream's name may resolve to a private address
	Env      Variables `json:"env"`
	// Allow lists requests as "METHOD /path". Empty allows nothing.
	Allow  []string `json:"allow,omitempty"`
	Git    *Git     `json:"git,omitempty"`
	GitHub *GitHub  `json:"github,omitempty"`
}

// IsLent reports whether the secret is the caller's, and not in a file of root's.
func (c *Credential) IsLent() bool { return c.Secret.File == "" }

// IsForGit reports whether git is to be given the task's token as a password.
func (c *Credential) IsForGit() bool { return c.Username != "" || c.Git != nil }

// A FileRef names a file of the daemon's.
type FileRef struct {
	File string `json:"file"`
}

// Variables names those in which a task gets a credential's base URL and token.
type Variables struct {
	URL   string `json:"url,omitempty"`
	Token string `json:"token"`
}

// Destination returns the upstream's host and port, or nothing for a credential that is not canonical.
func (c *Credential) Destination() Destination {
	u, err := url.Parse(c.Upstream)
	if err != nil {
		return Destination{}
	}
	to, _ := ParseDestination(u.Host)
	to.Ports = cmp.Or(to.Ports, PortRange{443, 443})
	return to
}

// Path returns the upstream's, which is empty or begins with a slash.
func (c *Credential) Path() string {
	if _, rest, found := strings.Cut(strings.TrimPrefix(c.Upstream, "https://"), "/"); found {
		return "/" + rest
	}
	return ""
}

func (c *Credential) entry(index int) *Entry {
	to := c.Destination()
	e := &Entry{Upstream: true, To: Destination{Name: to.Name, Prefix: to.Prefix}, Ports: []PortRange{to.Ports}, Protocol: TCP, Verify: VerifyTLS, Private: c.Private, rule: uint16(index)}
	if to.Name == "" {
		e.Deny, e.Protocol, e.Verify = true, AnyProtocol, ""
	}
	return e
}

func (d *decoder) credentials(n *yaml.Node) (list []Credential) {
	if len(yamlfile.Items(n)) > maxCredentials {
		d.Failf(n, "the policy is over the limit of %d credentials", maxCredentials)
		return nil
	}
	taken := map[string]bool{}
	for _, item := range yamlfile.Items(n) {
		if yamlfile.IsNull(item) {
			continue
		}
		c, ok := d.credential(item)
		names := []string{"the name " + c.Name, "the variable " + c.Env.URL, "the variable " + c.Env.Token}
		// One token can stand for a login at several hosts.
		if slices.ContainsFunc(list, func(other Credential) bool { return other.Env.Token == c.Env.Token }) {
			names[2] = "the variable " + c.Env.Token + ", for " + c.Destination().String() + ","
		} else {
			taken["the variable "+c.Env.Token+", for "+c.Destination().String()+","] = true
		}
		for _, name := range names {
			if ok && taken[name] && name != "the variable " {
				d.Failf(item, "%s is used twice among the credentials (give each its own)", name)
			}
			taken[name] = true
		}
		list = append(list, c)
	}
	return list
}

func (d *decoder) credential(n *yaml.Node) (c Credential, ok bool) {
	before, rules := len(d.Errors), n
	d.Fields(n, yamlfile.Fields{
		"name":     yamlfile.Into(d, &c.Name, matching(credentialName, "cannot name a credential (use letters, digits, hyphens and underscores)")),
		"upstream": yamlfile.Into(d, &c.Upstream, parseUpstream),
		"header":   yamlfile.Into(d, &c.Header, parseHeader),
		"prefix": func(n *yaml.Node) {
			c.Prefix, _ = yamlfile.Scalar(d, n, matching(printable, "cannot begin a header"))
			if c.Prefix != "" && (endsInWord.MatchString(c.Prefix) || strings.HasSuffix(yamlfile.Resolve(n).Value, " ")) {
				c.Prefix += " "
			}
		},
		"username": yamlfile.Into(d, &c.Username, matching(userName, "cannot be a user's name in Basic authentication")),
		"secret":   d.fileRef(&c.Secret),
		"ca":       d.fileRef(&c.CA),
		"env": func(n *yaml.Node) {
			variable := matching(variableName, "cannot name a variable (write its name alone, like API_KEY)")
			d.Fields(n, yamlfile.Fields{"url": yamlfile.Into(d, &c.Env.URL, variable), "token": yamlfile.Into(d, &c.Env.Token, variable)})
		},
		"allow":   func(n *yaml.Node) { c.Allow, rules = append(c.Allow, d.requestRules(n)...), n },
		"private": yamlfile.Into(d, &c.Private, yamlfile.ParseBool),
		"git":     func(n *yaml.Node) { c.Git = d.git(n) },
		"github":  func(n *yaml.Node) { c.GitHub = d.gitHub(n) },
	}, "git", "github")
	switch outside := slices.IndexFunc(c.Allow, func(rule string) bool { return !mayBeBelow(rule, c.Path()) }); {
	case len(d.Errors) > before:
	case c.Name == "" || c.Upstream == "" || c.Env.Token == "":
		d.Failf(n, "a credential needs name, upstream and env: {token: VARIABLE}")
	case c.Env.URL == "" && c.Destination().Name == "":
		d.Failf(n, "an upstream that is an address is reached only through a base URL (add env.url)")
	case c.Username != "" && (c.Prefix != "" || cmp.Or(c.Header, "authorization") != "authorization"):
		d.Failf(n, `"username" means Basic authentication, which has its own header and prefix (remove those)`)
	case outside >= 0:
		d.Failf(rules, "%s is not below the upstream's %s (a rule gives the whole path)", quote(c.Allow[outside]), c.Path())
	case len(c.Allow) == 0:
		d.Warnf(n, `credential %s allows no request (add some, like allow: ["POST /v1/messages"])`, c.Name)
	}
	if c.Header == "" {
		if c.Header = "authorization"; c.Username == "" {
			c.Prefix = cmp.Or(c.Prefix, "Bearer ")
		}
	}
	return c, len(d.Errors) == before
}

var (
	credentialName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)
	variableName   = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	printable      = regexp.MustCompile(`^[ -~]*$`)
	userName       = regexp.MustCompile(`^[ -9;-~]*$`)
	endsInWord     = regexp.MustCompile(`[A-Za-z0-9]$`)
)

func matching(syntax *regexp.Regexp, fault string) func(string) (string, error) {
	return func(s string) (string, error) {
		if len(s) > 256 || !syntax.MatchString(s) {
			return "", fmt.Errorf("%s %s", quote(s), fault)
		}
		return s, nil
	}
}

// fileRef quotes nothing in an error, as a secret may have been put in place of its path.
func (d *decoder) fileRef(ref *FileRef) func(*yaml.Node) {
	read := yamlfile.Into(d, &ref.File, func(s string) (string, error) {
		if !path.IsAbs(s) || len(s) > 1024 || strings.ContainsAny(s, "\x00\n") {
			return "", fmt.Errorf("expected the absolute path of a file, like {file: %s/model}; a policy never holds the secret itself", SecretsFolder)
		}
		return path.Clean(s), nil
	})
	return func(n *yaml.Node) {
		if yamlfile.Resolve(n).Kind == yaml.ScalarNode {
			read(n)
		} else {
			d.Fields(n, yamlfile.Fields{"file": read})
		}
	}
}

// SecretsFolder is the usual place of secrets, and the only one that a cluster's policy may name.
const SecretsFolder = "/etc/seamwall/secrets"

func parseUpstream(s string) (string, error) {
	if !strings.Contains(s, "://") {
		s = "https://" + s
	}
	u, err := url.Parse(s)
	switch {
	case err != nil || len(s) > 1024 || strings.ContainsAny(s, "?#") || u.User != nil:
		return "", errors.New("expected an upstream with no user, query or fragment, like https://api.example.com")
	case u.Scheme != "https":
		return "", fmt.Errorf("upstream %s is not https, and a secret is sent only over TLS", quote(s))
	}
	to, err := ParseDestination(u.Host)
	switch {
	case err != nil:
		return "", err
	case strings.Contains(to.Name, "*") || to.Name == "" && !to.Prefix.IsSingleIP() || to.Ports.First != to.Ports.Last:
		return "", fmt.Errorf("upstream %s is many hosts (give one name or address)", quote(s))
	}
	host := to.Name
	if host == "" {
		host = strings.TrimSuffix(netip.AddrPortFrom(to.Prefix.Addr(), 0).String(), ":0")
	}
	if port := to.Ports.First; port != 0 && port != 443 {
		host = fmt.Sprint(host, ":", port)
	}
	base, err := NormalPath("/" + u.EscapedPath())
	if err != nil {
		return "", fmt.Errorf("the path of upstream %s %w", quote(s), err)
	}
	return "https://" + host + strings.TrimSuffix(base, "/"), nil
}

func parseHeader(s string) (string, error) {
	name := strings.ToLower(strings.TrimSuffix(s, ":"))
	if !httpguts.ValidHeaderFieldName(name) || len(name) > 128 || strings.HasPrefix(name, "proxy-") || strings.HasPrefix(name, "content-") ||
		slices.Contains([]string{"host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}, name) {
		return "", errors.New(`expected the name of a header that can carry a secret, like x-api-key (a word such as Bearer goes in "prefix")`)
	}
	return name, nil
}
