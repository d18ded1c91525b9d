package run

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/source/run/login"
	"github.com/seamwall/seamwall/pkg/internal/source/run/profile"
	"github.com/seamwall/seamwall/pkg/internal/source/run/settings"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// An agent is that of --agent. It may be nil.
type agent profile.Agent

func (a *agent) has(f profile.File) bool {
	return a != nil && slices.ContainsFunc(a.Settings, func(own profile.File) bool { return own.File == f.File })
}

func (a *agent) places() map[string]string {
	if a == nil {
		return nil
	}
	return a.Places
}

// commandLine puts the agent before arguments that can only be its own. Package inside does so for any other first word that is no command.
func (a *agent) commandLine(args []string) []string {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") || slices.Contains(a.Subcommands, args[0]) {
		return append([]string{a.Command}, args...)
	}
	return args
}

// admitAgent gives the policy the agent's rules, and a credential for each of its logins. Call it with the user's rights.
func (p *Plan) admitAgent(ctx context.Context) error {
	host := login.Host{
		Getenv: p.Getenv,
		Read: func(path string) (resolved, text string) {
			if resolved, text = p.readSettings(p.onHost(path)); resolved != "" && !(&copying{Plan: p, resolved: resolved}).isTrusted() {
				return "", ""
			}
			return resolved, text
		},
		Run: func(command ...string) (string, error) { return p.asUser(ctx, "", command) },
	}
	done := map[string]bool{}
	for _, l := range p.agent.Logins {
		if done[l.Name] {
			continue
		} else if l.When != nil {
			if found, _ := host.Find([]profile.Source{l.When.Source}); found.Text != l.When.Is {
				continue
			}
		}
		// Without a sandbox, the agent reads the user's own files.
		found, isFound := host.Find(slices.DeleteFunc(slices.Clone(l.From), func(s profile.Source) bool { return p.sandbox == nil && s.Variable == "" }))
		if !isFound {
			continue
		}
		done[l.Name] = true
		base, _ := host.Find(l.Base)
		if err := p.lendLogin(l, found, base); err != nil {
			p.notef("your login for %s is not lent: %v", p.agent.Name, err)
		}
	}
	rules := p.agent.Allow
	if len(done) == 0 && !p.takesPolicysOwn() {
		// Rules with requests would narrow those hosts.
		if rules = p.agent.SignIn; p.sandbox != nil && len(p.agent.Logins) > 0 {
			p.notef("no login for %s was found to lend. One that you make inside stays in this project's home, where the task can read it (sign in on the host first)", p.agent.Name)
		}
	}
	for _, r := range rules {
		rule := policy.Rule{Preset: r.Preset, Requests: r.Requests}
		for _, to := range r.To {
			parsed, err := policy.ParseDestination(to)
			if rule.To = append(rule.To, parsed); err != nil {
				return fmt.Errorf("a rule of agent %s: %w", p.agent.Name, err)
			}
		}
		p.rules.Egress.Allow = append(p.rules.Egress.Allow, rule)
	}
	return nil
}

// takesPolicysOwn sets the agent up for a credential of the policy's that is for its API, if there is one.
func (p *Plan) takesPolicysOwn() bool {
	for _, c := range p.rules.Credentials {
		for _, l := range p.agent.Logins {
			if slices.Contains(l.Token, c.Env.Token) && l.Refresh == nil {
				p.giveToken(l, login.Found{}, p.tokenIn(c.Env.Token))
				return true
			}
		}
	}
	return false
}

func (p *Plan) lendLogin(l profile.Login, found, base login.Found) error {
	if base.Text != "" && !strings.HasPrefix(base.Text, "https://") {
		return fmt.Errorf("its base URL is not https (allow that address, and give the key with --env %s)", strings.Join(l.Token[:min(len(l.Token), 1)], ""))
	}
	var kept *subscription
	if l.Refresh != nil && found.Path != "" {
		kept = p.subscribe(l, found)
		found.Text = kept.lent
	}
	variable := "SEAMWALL_" + strings.ToUpper(strings.ReplaceAll(l.Name, "-", "_")) + "_TOKEN"
	if len(l.Token) > 0 && !slices.ContainsFunc(p.rules.Credentials, func(c policy.Credential) bool { return c.Env.Token == l.Token[0] }) {
		variable = l.Token[0]
	}
	for i, upstream := range l.Upstreams {
		c := policy.Credential{Name: l.Name, Upstream: upstream.URL, Header: l.Header, Env: policy.Variables{Token: variable}}
		if i == 0 && base.Text != "" {
			if c.Upstream, c.Private = strings.TrimRight(base.Text, "/"), true; c.Destination().Name == "" {
				c.Env.URL = base.Variable
			}
		}
		for _, rule := range upstream.Allow {
			c.Allow = append(c.Allow, strings.Replace(rule, " ", " "+c.Path(), 1))
		}
		c, err := p.addCredential(c, found.Text)
		if err != nil {
			return err
		} else if i == 0 {
			variable = c.Env.Token
		}
		if kept != nil && p.opts.Secrets[c.Name] == found.Text {
			kept.credentials = append(kept.credentials, c.Name)
		}
	}
	if found.Path != "" {
		p.loginFiles = append(p.loginFiles, found.Path)
	}
	p.giveToken(l, found, p.tokenIn(variable))
	return nil
}

// giveToken notes the variables and the settings in which the agent finds its login.
func (p *Plan) giveToken(l profile.Login, found login.Found, token string) {
	key := func(key string) string {
		if o, err := settings.Parse("json", string(p.read(found.Path, maxSettings))); err == nil {
			return o.Find(key)
		}
		return ""
	}
	var fill func(any) any
	fill = func(value any) any {
		switch value := value.(type) {
		case string:
			return os.Expand(value, func(name string) string {
				const tail = 20
				switch kind, rest, _ := strings.Cut(name, ":"); kind {
				case "key":
					return key(rest)
				case "claims": // a JWT says who the user is, and without its signature proves nothing
					jwt := key(rest)
					return jwt[:strings.LastIndexByte(jwt, '.')+1] + "unsigned"
				}
				return map[string]string{"token": token, "tail": token[len(token)-tail:], "now": time.Now().UTC().Format(time.RFC3339)}[name]
			})
		case []any:
			filled := slices.Clone(value)
			for i := range filled {
				filled[i] = fill(filled[i])
			}
			return filled
		case map[string]any:
			filled := maps.Clone(value)
			for name := range filled {
				filled[name] = fill(filled[name])
			}
			return filled
		}
		return value
	}
	for _, name := range l.Token {
		p.loginEnv[name] = token
	}
	for name, value := range l.Env {
		p.loginEnv[name] = fill(value).(string)
	}
	for file, values := range l.Set {
		all := fill(values).(map[string]any)
		maps.Copy(all, p.loginSettings[file])
		p.loginSettings[file] = all
	}
}

// noteWithheld passes over the agent's own login, which it has a token for.
func (p *Plan) noteWithheld(file string, keys []string) {
	keys = slices.DeleteFunc(keys, func(key string) bool {
		return slices.ContainsFunc(p.agent.Logins, func(l profile.Login) bool {
			return slices.ContainsFunc(l.From, func(s profile.Source) bool { return text.Selects([]string{cmp.Or(s.Key, s.Variable)}, key) })
		})
	})
	advice := "move each to a variable in the server's env, where it can be lent"
	if at := slices.IndexFunc(keys, func(key string) bool { return text.Selects([]string{"env.*", "*.env.*", "*.environment.*"}, key) }); at >= 0 {
		advice = "to lend a variable, make it a credential's env.token; --env " + keys[at][strings.LastIndexByte(keys[at], '.')+1:] + " gives it as it is"
	} else if !slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(strings.ToLower(key), "mcp") }) {
		return
	}
	p.noteOnce("the task's %s lacks the secrets in %s (%s)", file, some(keys), advice)
}
