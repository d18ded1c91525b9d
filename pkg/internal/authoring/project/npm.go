package project

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/seamwall/seamwall/pkg/policy"
)

var (
	yarnRegistry = regexp.MustCompile(`(?m)^\s*"?(?:(?:@[^\s:]+:)?registry"?\s+|npmRegistryServer:\s*)["']?([^\s"']+)`)
	onGitHub     = regexp.MustCompile(`^(github:)?[\w-][\w.-]*/[\w.-]+(#.*)?$`)
)

func readNPM(r *reader) {
	load := func(path string) tree { return r.ini(path, ini.LoadOptions{KeyValueDelimiters: "="}) }
	variable := func(key string) setting { return r.env("npm_config_"+key, "NPM_CONFIG_"+strings.ToUpper(key)) }
	// In their order of precedence.
	own := []tree{load(cmp.Or(variable("userconfig").value, r.home+"/.npmrc")), load(variable("globalconfig").value)}
	for _, path := range r.installed([]string{"npm", "node"}, "etc/npmrc", "npmrc", r.system("/etc/npmrc")) {
		own = append(own, load(path))
	}
	get := func(configs []tree, key string) setting {
		s := variable(strings.ReplaceAll(key, "-", "_"))
		for _, config := range configs {
			s = first(s, config.one("", key))
		}
		return s
	}
	standard := first(r.defaults(`(?s)(?:Definition|define)\('registry', \{\s*default: '([^']+)'`, r.installed([]string{"npm", "node"},
		"node_modules/@npmcli/config/lib/definitions/definitions.js", "lib/utils/config/definitions.js",
		"lib/node_modules/npm/node_modules/@npmcli/config/lib/definitions/definitions.js", r.system("/usr/share/nodejs/@npmcli/config/lib/definitions/definitions.js")))...)

	var yarn []setting
	for _, path := range r.named(".yarnrc", ".yarnrc.yml") {
		yarn = append(yarn, r.read(path).matches(yarnRegistry)...)
	}
	if len(r.named("yarn.lock")) > 0 {
		yarn = slices.Concat(yarn, r.read(r.home+"/.yarnrc").matches(yarnRegistry), r.read(r.home+"/.yarnrc.yml").matches(yarnRegistry))
	}
	r.allow(yarn...)
	before, registry := len(r.hosts), setting{}
	for _, path := range slices.Compact(append([]string{filepath.Join(r.Dir, ".npmrc")}, r.named(".npmrc")...)) {
		configs := append([]tree{load(path)}, own...)
		registry = first(registry, get(configs, "registry"))
		r.allow(get(configs, "registry"))
		r.proxy(get(configs, "https-proxy"), get(configs, "proxy"))
		for _, config := range configs {
			for _, key := range config.keys("") {
				if strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry") {
					r.allow(get(configs, key))
				}
			}
		}
	}
	if registry.value == "" && len(yarn) == 0 {
		r.allow(standard)
	}
	// Where a lock file names the default registry, npm asks the configured one.
	usual, _ := hostOf(standard.value)
	r.scan("resolved", func(h host) bool { return registry.value != "" && h.to == usual.to }, "package-lock.json", "npm-shrinkwrap.json")
	r.scan("resolved|resolution|tarball|repo", nil, "yarn.lock", "pnpm-lock.yaml")
	if standard.value == "" && registry.value == "" && len(yarn) == 0 && len(r.hosts) == before {
		r.noDefault("set registry in .npmrc")
	}
	for _, path := range r.named("package.json") {
		r.npmDependencies(r.json(path))
	}
}

func (r *reader) npmDependencies(manifest tree) {
	for _, list := range []string{"dependencies", "devDependencies", "optionalDependencies"} {
		for _, s := range manifest.all(list, "*") {
			// npm takes an archive from there, rather than cloning.
			if h, _ := hostOf(s.value); onGitHub.MatchString(s.value) || h.to.Name == "github.com" {
				r.draft.Allow(policy.Rule{Preset: "github@1"}, "npm: "+s.from)
			} else if strings.Contains(s.value, "://") {
				r.repository(s)
			}
		}
	}
}
