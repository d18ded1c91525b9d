package run

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/secret"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// passes reports whether a variable is one of a known tool's, and means the same inside.
func (p *Plan) passes(name string) bool {
	_, isPlace := p.needs.Places[name]
	if _, inLowerCase := p.needs.Places[strings.ToLower(name)]; isPlace || inLowerCase || text.Selects(p.needs.Caches, name) {
		value := p.Getenv(name)
		return p.leadsToTasks(name) || value != "" && !strings.ContainsRune("/~", rune(value[0]))
	}
	return text.Selects(p.needs.Variables, name)
}

// passVariables makes the sandbox's of the user's.
func (p *Plan) passVariables() {
	passed := map[string]string{}
	for name, value := range p.needs.Set {
		if passed[name] = value; value != "" && strings.ContainsRune("$~", rune(value[0])) {
			passed[name] = p.inside(value)
		}
	}
	for _, pair := range p.hostEnv {
		name, value, _ := strings.Cut(pair, "=")
		if !p.passes(name) || strings.HasPrefix(name, "GIT_CONFIG_KEY_") || strings.HasPrefix(name, "GIT_CONFIG_VALUE_") || name == "GIT_CONFIG_COUNT" {
			continue
		}
		if kept, isClean := p.copier.Variable(name, value, &copying{Plan: p}); isClean && !p.hasSecret([]byte(kept)) {
			if passed[name] = kept; kept != value && strings.HasSuffix(strings.ToLower(name), "_proxy") {
				p.notef("$%s is passed on without its password (--env %[1]s gives it as it is)", name)
			}
		}
	}
	home := p.user.Home
	if locate("/", home) != p.sandbox.homeAt {
		home = p.sandbox.homeAt
	}
	passed["HOME"], passed["PWD"], passed["PATH"] = home, p.sandbox.dir, p.pathInside()
	passed["SEAMWALL_PATH"] = passed["PATH"]
	p.env = gateway.Environ(passed, nil)
	p.setGit(p.gitVariables()...)
}

// pathInside has each folder where tools install at the place of the host's, or else last.
func (p *Plan) pathInside() string {
	var folders []string
	add := func(folder string) {
		if folder != "" && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	for _, folder := range filepath.SplitList(cmp.Or(p.Getenv("PATH"), strings.Join(systemFolders, ":"))) {
		if at := slices.IndexFunc(p.needs.Path, func(own string) bool { return p.onHost(own) == filepath.Clean(folder) }); at >= 0 {
			add(p.inside(p.needs.Path[at]))
		}
		add(folder)
	}
	for _, folder := range p.needs.Path {
		add(p.inside(folder))
	}
	return strings.Join(folders, ":")
}

// gitVariables returns the settings that the user's variables give git, but for those with a secret. They are numbered, and git takes no gap.
func (p *Plan) gitVariables() (settings [][2]string) {
	for _, pair := range p.hostEnv {
		if rest, isKey := strings.CutPrefix(pair, "GIT_CONFIG_KEY_"); isKey {
			number, key, _ := strings.Cut(rest, "=")
			if value := p.Getenv("GIT_CONFIG_VALUE_" + number); !secret.Is(key, value) && !secret.In(key+" "+value) && !text.Selects([]string{"*.extraheader"}, key) {
				settings = append(settings, [2]string{key, value})
			}
		}
	}
	return settings
}

func (p *Plan) givenEnv() []string { return slices.Concat(p.rules.Sandbox.Env, p.opts.Env) }

func (p *Plan) setGit(settings ...[2]string) {
	p.env = gateway.Environ(gateway.GitSettings(p.env, settings), p.env)
}

// setGiven applies each NAME=VALUE, and passes on each NAME that the user has.
func (p *Plan) setGiven() {
	variables := map[string]string{}
	for _, pair := range p.givenEnv() {
		switch name, value, hasValue := strings.Cut(pair, "="); {
		case hasValue:
			variables[name] = value
		case slices.ContainsFunc(p.hostEnv, func(own string) bool { return strings.HasPrefix(own, name+"=") }):
			variables[name] = p.Getenv(name)
		case p.loginEnv[name] == "" && slices.Contains(p.opts.Env, name):
			p.notef("--env %s passes nothing on, since you have no such variable", name)
		}
	}
	if path, isSet := variables["PATH"]; isSet && p.sandbox != nil {
		variables["SEAMWALL_PATH"] = path
	}
	p.env = gateway.Environ(variables, p.env)
}

// finishVariables adds what is given and lent, and takes out any that has a secret which is lent.
func (p *Plan) finishVariables() {
	if p.opts.SSHAgent != "" {
		p.loginEnv["SSH_AUTH_SOCK"] = p.opts.SSHAgent
	}
	if p.rules.Egress.Ask { // so that the C library waits for two and a half minutes
		p.env = gateway.Environ(map[string]string{"RES_OPTIONS": "timeout:30 attempts:5"}, p.env)
	}
	p.setGiven()
	p.setGit(p.gitSettings...)
	p.env = slices.DeleteFunc(gateway.Environ(p.loginEnv, p.env), func(pair string) bool {
		_, value, _ := strings.Cut(pair, "=")
		return p.hasSecret([]byte(value))
	})
}
