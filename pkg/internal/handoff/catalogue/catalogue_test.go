package catalogue

import (
	"strings"
	"testing"
)

func load(t *testing.T, site ...Source) *Catalogue {
	t.Helper()
	c, err := Load(site...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// flagged returns the keys of a file's command entries.
func flagged(t *testing.T, c *Catalogue, path, content string) string {
	t.Helper()
	kind := c.Match("/w/" + path).Config
	if kind == nil {
		t.Fatalf("%s is not a config", path)
	}
	entries, err := kind.Format.Entries([]byte(content), kind.Keys)
	if err != nil {
		t.Fatal(err)
	}
	var keys []string
	for _, e := range entries {
		keys = append(keys, e.Key)
	}
	return strings.Join(keys, " ")
}

func TestCommandsAreFoundAndEverydaySettingsAreNot(t *testing.T) {
	c := load(t)
	for _, row := range [][3]string{
		{".git/config", "[core]\nbare=false\nfsmonitor=true\n[user]\nname=a\n[remote \"o\"]\nurl=git@ok.test:a\n[branch \"m\"]\nremote=o\n[pull]\nrebase\n[alias]\nco=checkout\nl=log --oneline -5\n[pager]\nlog=false", ""},
		{".git/config", "[alias]\na=!x\nb=-c core.pager=x log\nc=rebase -x y", "alias.a alias.b alias.c"},
		{".git/config", "[credential \"https://ok.test\"]\nhelper=x\n[remote \"o\"]\nurl=ext::sh\n[url \"ext::sh \"]\ninsteadOf=a", "credential.https://ok.test.helper remote.o.url url.ext::sh .insteadof"},
		{".git/config", "[includeIf \"gitdir:/\"]\npath=x\n[core]\nworktree=../..", "includeif.gitdir:/.path core.worktree"},
		{"w/.git", "gitdir: /p/.bare/worktrees/.w\n", ""},
		{"sub/.git", "gitdir: ../.git/modules/sub\n", ""},
		{"linked/.git", "gitdir: /home/a b/.git/worktrees/linked\n", ""},
		{"sub/.git", "gitdir: ../.git/modules/../../elsewhere\n", "gitdir:"},
		{".git/worktrees/a/commondir", "../..\n", ""},
		{".git/commondir", "../.. /x\n", "../.."},
		{".git/rebase-merge/git-rebase-todo", "pick a\nx y", "x"},
		{".claude/settings.local.json", `{"model":"a","permissions":{"deny":["b"]}}`, ""},
		{".claude/settings.json", `{"apiKeyHelper":"x","env":{"NODE_OPTIONS":"x"},"statusLine":{"command":"x"}}`, "apiKeyHelper env.NODE_OPTIONS statusLine"},
		{".codex/config.toml", "model='a'\nnotify=['x']", "notify"},
		{".gemini/settings.json", `{"ui":{"theme":"a"},"tools":{"discoveryCommand":"x"}}`, "tools.discoveryCommand"},
		{".vscode/settings.json", `{"editor.tabSize":2,"files.exclude":{"**/.env":true},"[go]":{"editor.formatOnSave":true}}`, ""},
		{".vscode/settings.json", `{"git":{"path":"x"},"terminal.integrated.env.linux":{"A":"b"}}`, "git.path terminal.integrated.env.linux"},
		{"a.code-workspace", `{"folders":[{"path":"."}],"settings":{"git.path":"x"},"tasks":{"tasks":[{}]}}`, "settings.git.path tasks.tasks"},
		{".vscode/tasks.json", `{"version":"2.0.0","tasks":[]}`, ""},
		{".devcontainer/a/devcontainer.json", `{"name":"a","initializeCommand":{"a":"x"}}`, "initializeCommand"},
		{".git/config", "[core]\npager=cat\neditor=true\n[merge]\ntool=meld\n[filter \"lfs\"]\nclean=git-lfs clean -- %f\nrequired=true\n[sendemail]\nsmtpServer=ok.test", ""},
		{".git/config", "[core]\npager=cat|x\n[merge]\ntool=../x\n[filter \"lfs\"]\nclean=x\n[submodule \"a\"]\ngitdir=.git/modules/../../x", "core.pager merge.tool filter.lfs.clean submodule.a.gitdir"},
		{".claude/settings.json", `{"deniedMcpServers":[{"serverName":"a"}],"enabledPlugins":{"a":false},"permissions":{"defaultMode":"plan"}}`, ""},
		{".claude/settings.json", `{"processWrapper":"x","additionalMarketplaces":{"a":{}}}`, "processWrapper additionalMarketplaces.a"},
		{".claude/skills/a/.claude-plugin/plugin.json", `{"name":"a","hooks":"./x.json"}`, "hooks"},
		{"a/monitors/monitors.json", `[{"name":"a","command":"x"}]`, "command"},
		{".github/hooks/a.json", `{"version":1,"hooks":{"sessionStart":[{"bash":"x"}]}}`, "hooks.sessionStart"},
		{".codex/config.toml", "sandbox_mode='read-only'\n[projects.a]\ntrust_level='trusted'", "projects.a.trust_level"},
		{".cursor/cli.json", `{"version":1,"editor":{"vimMode":true},"permissions":{"allow":["x"],"deny":["b"]}}`, "permissions.allow"},
		{".gemini/settings.json", `{"advanced":{"bugCommand":{"urlTemplate":"a"}},"policyPaths":["x"]}`, "policyPaths"},
		{".vscode/settings.json", `{"files.associations":{"*.env":"ini"},"terminal.integrated.shellIntegration.enabled":true}`, ""},
		{"opencode.json", `{"model":"a/b","keybinds":{"leader":"ctrl+x"},"permission":{"bash":"ask"}}`, ""},
		{"opencode.json", `{"model":"{file:x}","plugin":["x"],"permission":{"bash":"allow"},"mcp":{"a":{}}}`, "model plugin permission.bash mcp"},
		{"mise.toml", "min_version='2026.1'\n[tools]\nnode='22'\npython=['3.12','3.13']", ""},
		{"mise.toml", "[tools]\n'ubi:a/b'='1'\ngo={version='1',postinstall='x'}\nnode='{{exec(command=\"x\")}}'\n[hooks]\nenter='x'", "hooks tools.go tools.node tools.ubi:a/b"},
		{".tool-versions", "node 22\npython path:/x\n", "python"},
		{".cargo/config.toml", "[build]\njobs=2\n[profile.release]\nlto=true\n[term]\ncolor='always'", ""},
		{".cargo/config.toml", "include=['x']\n[alias]\nfmt='run'\n[build]\njobs=2\nrustc='x'\n[profile.dev]\nrustflags=['-Zx']", "alias build.rustc include profile.dev.rustflags"},
		{"Cargo.toml", "[package]\nname='a'\nbuild='build.rs'\n[dependencies]\nb='1'", ""},
		{"Cargo.toml", "[package]\nbuild='other.rs'\n[lib]\nproc-macro=true", "lib.proc-macro package.build"},
		{".npmrc", "save-exact=true  # why\nscript-shell=x # why", "script-shell"},
		{".zed/settings.json", `{"tab_size":2,"formatter":"prettier","languages":{"Go":{"formatter":{"external":{"command":"x"}}}}}`, "languages.Go.formatter"},
		{".devcontainer.json", `{"overrideCommand":false,"privileged":false}`, ""},
		{".git/config", "[core]\nfsmonitor=2\n[http]\npostBuffer=9\nsslVerify\n[commit]\ntemplate=.gitmessage\n[branch \"a\"]\nmergeOptions=--no-ff", ""},
		{".git/config", "[core]\nfsmonitor=08\n[http \"https://ok.test\"]\ncookieFile=a\nproxy=b\nsslVerify=no\n[commit]\ntemplate=a/../../b\n[branch \"a\"]\nmergeOptions=-F x",
			"core.fsmonitor http.https://ok.test.cookiefile http.https://ok.test.proxy http.https://ok.test.sslverify commit.template branch.a.mergeoptions"},
		{".npmrc", "\ufeff; mine\nengine-strict = true\r\nsave-prefix='~'\nignore-scripts=true", ""},
		{".npmrc", "# a\rscript-shell=x\n\"git\"=x\nloglevel=${TOKEN}\nignore-scripts=false\n[a]", `script-shell "git" loglevel ignore-scripts [a]`},
		{".vscode/settings.json", `{"python.testing.pytestArgs":["tests","-q"],"python.testing.unittestArgs":["-v","-s","./tests"]}`, ""},
		{".vscode/settings.json", `{"python.testing.pytestArgs":["-p","x"]}`, "python.testing.pytestArgs"},
		{"package.json", `{"version":"1","dependencies":{"a":"1"},"scripts":{"test":"x"}}`, "scripts.test"},
	} {
		if got := flagged(t, c, row[0], row[1]); got != row[2] {
			t.Errorf("%s with %s: got %q", row[0], row[1], got)
		}
	}
}

func TestNames(t *testing.T) {
	c := load(t)
	for path, want := range map[string]Match{
		"lib/site-packages/a.pth": {Startup: true}, "models/a.pth": {}, "__pycache__/sitecustomize.cpython-311.pyc": {Startup: true, Script: true},
		".BASHRC": {Startup: true}, "a.py": {Script: true}, "data.json": {}, "nginx.conf": {}, ".githooks/pre-push": {Hook: true},
		".zshrc.zwc": {Startup: true}, "systemd/user-generators/a": {Hook: true}, "binding.gyp": {Script: true},
		".git/hooks/update.sample": {Hook: true, Inert: true},
	} {
		if got := c.Match("/w/" + path); got != want {
			t.Errorf("%s is %+v", path, got)
		}
	}
	if got := c.Dependencies("/build/w", "/build/w/a/node_modules/b/dist/c.js"); got != "/build/w/a/node_modules" {
		t.Errorf("the dependencies are in %q", got)
	}
}

func TestSiteAdditions(t *testing.T) {
	before, c := load(t), load(t, Source{"site.yaml", []byte("programs: {deploy: }\nfiles:\n" +
		"- {paths: deploy.toml, for: deploy, use: config, format: toml, keys: 'steps.*'}\n" +
		"- {paths: config, for: git, use: config, format: git, keys: [corp.helper, {key: core.pager, unless: '^less$'}]}")})
	if got := flagged(t, c, "deploy.toml", "[steps]\na='x'") + " " + flagged(t, c, "config", "[corp]\nhelper=x\n[core]\npager=less\neditor=x"); got != "steps.a corp.helper core.editor" {
		t.Errorf("got %q", got)
	}
	kind := func(c *Catalogue, path string) uint32 { return c.Match(path).Config.Kind }
	if kind(before, "/config") == kind(c, "/config") || kind(before, "/.git") != kind(c, "/.git") {
		t.Error("a kind must change with its keys, and only then")
	}
	for content, want := range map[string]string{
		"files:\n\t- a":                 "a tab used as indentation",
		"file: []":                      "site.yaml: line 1: field file not found",
		"programs: {a: {names: [a.b]}}": "not 1 to 15 letters",
		"files: [{paths: a, for: gti}]": `did you mean "git"?`,
		"hooks: [a/b/c/d]":              "not up to two folders",
		"files: [{paths: a, for: git}]": "unknown use",
		"files: [{paths: a, for: git, use: config, format: json}]":                            "it needs keys",
		"files: [{paths: config, for: git, use: config, format: json, keys: a}]":              "already has the format git",
		"files: [{paths: a, for: git, use: config, format: json, keys: {key: a, when: '('}}]": "missing closing )",
	} {
		if _, err := Load(Source{"site.yaml", []byte(content)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", content, err)
		}
	}
}
