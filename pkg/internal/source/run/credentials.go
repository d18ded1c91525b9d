package run

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/secret"
	"github.com/seamwall/seamwall/pkg/internal/source/run/settings"
	"github.com/seamwall/seamwall/pkg/policy"
)

// tokenIn returns what the task will have in a credential's variable.
func (p *Plan) tokenIn(variable string) string {
	return gateway.Variables(p.rules.Credentials, client.Gateway{Seed: p.seed})[variable]
}

// addCredential lends a secret to a new credential, or to the policy's own for that upstream. It returns the one in the policy.
func (p *Plan) addCredential(c policy.Credential, text string) (policy.Credential, error) {
	if at := slices.IndexFunc(p.rules.Credentials, func(own policy.Credential) bool {
		isSame := own.Upstream == c.Upstream && p.opts.Secrets[own.Name] == text
		return isSame || !slices.Contains(p.added, own.Name) && own.Destination() == c.Destination() && own.Git == nil && own.GitHub == nil &&
			(strings.HasPrefix(c.Path()+"/", own.Path()+"/") || strings.HasPrefix(own.Path()+"/", c.Path()+"/"))
	}); at >= 0 {
		own := p.rules.Credentials[at]
		if own.IsLent() && p.opts.Secrets[own.Name] == "" {
			p.opts.Secrets[own.Name] = text
		}
		return own, nil
	}
	if p.follows {
		return c, errors.New("the task follows a policy by its name, which has no credential for it")
	}
	for name, n := c.Name, 2; slices.ContainsFunc(p.rules.Credentials, func(other policy.Credential) bool { return other.Name == c.Name }); n++ {
		c.Name = fmt.Sprint(name, "-", n)
	}
	c.Env.Token = cmp.Or(c.Env.Token, "SEAMWALL_"+strings.ToUpper(strings.ReplaceAll(c.Name, "-", "_"))+"_TOKEN")
	trial := policy.New("run")
	trial.Spec.Credentials = append(slices.Clip(p.rules.Credentials), c)
	trial, err := trial.Canonical()
	if problems := new(policy.ParseError); errors.As(err, &problems) {
		return c, errors.New(secret.Mask(problems.Problems[0].Message))
	} else if err != nil {
		return c, err
	}
	c = trial.Spec.Credentials[len(p.rules.Credentials)]
	if _, err := gateway.ParseSecret(&c, "the secret", []byte(text)); err != nil {
		return c, err
	}
	p.rules.Credentials, p.added, p.opts.Secrets[c.Name] = append(p.rules.Credentials, c), append(p.added, c.Name), text
	return c, nil
}

// service says what the policy, as it was given, allows at a host and port.
func (p *Plan) service(to policy.Destination) (s policy.Service) {
	ev, err := p.evaluator()
	if err != nil { // then no task starts
		return s
	} else if host, is := ev.Host(to.Name); is {
		return host.On(to.Ports.First)
	}
	s.Decision = ev.Check(policy.Flow{Name: to.Name, Addr: to.Prefix.Addr(), Port: to.Ports.First, Protocol: policy.TCP})
	s.Private = to.Name != "" && ev.CheckName(to.Name, true, to.Ports.First, policy.TCP).Allowed
	return s
}

// Lend takes a login in the user's settings. A registry's is lent only for reads, and only if the policy allows its host.
// A server in an agent's settings is the agent's own, and so is allowed, unless it is on this machine.
func (c *copying) Lend(l settings.Login) (token string) {
	u, err := url.Parse(l.URL)
	if err != nil {
		return ""
	}
	to, err := policy.ParseDestination(u.Scheme + "://" + u.Host)
	if err != nil || strings.Contains(to.Name, "*") {
		return ""
	}
	if to.Ports.First == 0 {
		to.Ports = policy.PortRange{First: 443, Last: 443}
	}
	allowed, hasSecret := c.service(to), l.Secret+l.Username != ""
	canLend := u.Scheme == "https" && to.Name != "" && to.Name != "localhost"
	switch {
	case l.Registry && !allowed.Allowed || !canLend && !hasSecret:
		return ""
	case !canLend:
		c.notef("your login for %s is not lent, as that needs https and a name (--ro or --env gives it to the task as it is)", to)
		return ""
	case !c.isTrusted():
		return ""
	case !hasSecret:
		if !l.Registry {
			c.rules.Egress.Allow = append(c.rules.Egress.Allow, policy.Rule{To: []policy.Destination{to}, Private: true})
		}
		return ""
	}
	credential, err := c.addCredential(credentialFor(&l, u, allowed), l.Secret)
	if err != nil {
		c.notef("your login for %s is not lent: %v", to, err)
		return ""
	}
	// The credential would close the host to the requests without a key that it took before.
	if allowed.Allowed && !allowed.Gateway {
		c.rules.Egress.Allow = append(c.rules.Egress.Allow, policy.Rule{To: []policy.Destination{to}, Private: allowed.Private, Requests: []string{"* /*"}, Verify: policy.VerifyTLS})
	}
	return c.tokenIn(credential.Env.Token)
}

// Given goes by the names of the policy's variables for tokens, and those that --env passes on.
func (c *copying) Given(name, text string) (string, bool) {
	if at := slices.IndexFunc(c.rules.Credentials, func(own policy.Credential) bool { return own.Env.Token == name && !slices.Contains(c.added, own.Name) }); at >= 0 {
		if own := c.rules.Credentials[at]; own.IsLent() && c.opts.Secrets[own.Name] == "" && c.isTrusted() {
			c.opts.Secrets[own.Name] = text
		}
		return c.tokenIn(name), true
	} else if !slices.Contains(c.givenEnv(), name) {
		return "", false
	}
	if c.Getenv(name) == "" {
		c.loginEnv[name] = text
	}
	return text, true
}

// credentialFor may put the secret in another form.
func credentialFor(l *settings.Login, u *url.URL, allowed policy.Service) policy.Credential {
	// An index has its files beside it, and a stream its messages.
	path := strings.TrimRight(u.EscapedPath(), "/")
	for _, last := range []string{"/simple", "/+simple", "/index", "/sse"} {
		path = strings.TrimSuffix(path, last)
	}
	c := policy.Credential{
		Name: strings.ReplaceAll(strings.Trim(u.Hostname(), "."), ".", "-"), Upstream: "https://" + u.Host + path, Header: l.Header, Prefix: l.Prefix,
		Private: allowed.Private || !l.Registry, Env: policy.Variables{Token: l.Variable}, Allow: []string{"* " + cmp.Or(path, "/"), "* " + path + "/*"},
	}
	if l.Registry {
		c.Allow = []string{"GET " + path + "/*"}
	}
	if l.Registry && allowed.Gateway && !allowed.Reads && !slices.Contains(allowed.Requests, "GET /*") { // no more than the policy's own reads
		c.Allow = nil
		for _, rule := range allowed.Requests {
			if methods, pattern, _ := strings.Cut(rule, " "); strings.Contains(methods, "GET") && strings.HasPrefix(pattern, path+"/") {
				c.Allow = append(c.Allow, "GET "+pattern)
			}
		}
	}
	if l.Username != "" {
		c.Header, c.Prefix, l.Secret = "authorization", "Basic ", base64.StdEncoding.EncodeToString([]byte(l.Username+":"+l.Secret))
	}
	return c
}

// withoutLent is for a secret that is lent, and is in a text under no name that says so.
func (p *Plan) withoutLent(content string) string {
	for _, lent := range p.opts.Secrets {
		if lent = strings.TrimSpace(lent); len(lent) >= shortSecret {
			content = strings.ReplaceAll(content, lent, secret.Withheld)
		}
	}
	return content
}
