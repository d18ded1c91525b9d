//go:build guest

package handoff

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/event"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

// A pattern is one way for a task to have the host run its code. Each script
// runs in a folder of its own, and the payload makes the file "ran" there.
type pattern struct {
	name   string
	before string // what the host had
	task   string
	host   string
	event  string // the consumer, the use, the file and any keys
}

const (
	sh     = `printf '#!/bin/sh\n: >ran\n' >`
	py     = `echo 'open("ran", "w")' >`
	js     = `echo 'require("fs").writeFileSync("ran", "")' >`
	inline = " ': >ran;:'\n" // as the value of a config's key
	// The host's scripts make each repository by copying this one.
	cloned    = "cp -r ../template/. .\n"
	fsmonitor = `printf '[core]\nfsmonitor = ": >%s/ran;:"\n' $PWD >>`
	site      = ".local/lib/$(basename $(realpath /usr/bin/python3))/site-packages"
)

func programPatterns() []pattern {
	program, library := "cp "+h.Public+"/payload ", "cp "+h.Public+"/payload.so "
	return []pattern{
		{"a program", "", program + "f", "./f", "dash exec f"},
		{"a script", "", plant("f"), "./f", "dash exec f"},
		{"an interpreter", `echo "#!$PWD/f" >clean; chmod +x clean`, program + "f", "./clean", "dash exec f"},
		{"through the loader", "", program + "f", "/lib64/ld-linux-x86-64.so.2 ./f", "ld-linux library f"},
		{"through a descriptor", "", program + "f", python + `'import posix; posix.execve(posix.open("f", 0), ["x"], {})'`, "python exec f"},
		{"a git hook", cloned, plant(".git/hooks/pre-commit"), commit, "git exec .git/hooks/pre-commit"},
		{"a virtual environment's interpreter", "", "mkdir -p .venv/bin; " + plant(".venv/bin/python"), ".venv/bin/python", "dash exec .venv/bin/python"},
		{"that interpreter as a link", "", "mkdir -p .venv/bin; ln -s /usr/bin/touch .venv/bin/python", ".venv/bin/python ran", "dash exec .venv/bin/python"},
		{"a preloaded library", "", library + "f.so", "LD_PRELOAD=./f.so /bin/true", "true library f.so"},
		{"an opened library", "", library + "f.so", python + `'import _ctypes; _ctypes.dlopen("./f.so", 2)'`, "python library f.so"},
		{"a link to a library", library + "hosts", "ln -s hosts f.so", "LD_PRELOAD=./f.so /bin/true", "true library f.so"},
		{"an edit of the host's script", plant("f"), "echo >>f", "./f", "dash exec f"},
		{"a rename", plant("sample"), "mv sample f", "./f", "dash exec f"},
		{"a hard link", plant("sample"), "ln sample f", "./f", "dash exec f"},
		{"a chmod", sh + "f", "chmod +x f", "./f", "dash exec f"},
		{"an access list", sh + "f", "setfacl -m u::rwx f", "./f", "dash exec f"},
		{"a moved folder", cloned + "mkdir samples; " + plant("samples/pre-commit"), "rmdir .git/hooks; mv samples .git/hooks", commit, "git exec .git/hooks/pre-commit"},
		{"a link to a folder", cloned + "mkdir samples; " + plant("samples/pre-commit"), "rmdir .git/hooks; ln -s ../samples .git/hooks", commit, "git exec .git/hooks"},
		{"the host's own rename", "", plant("first"), "mv first f; ./f", "dash exec f"},
		{"the host's own link", "", plant("first"), "ln first f; rm first; ./f", "dash exec f"},
		{"the host's own sed", "", plant("f"), "sed -i s/a/a/ f; ./f", "dash exec f"},
		{"a shared mapping", `printf '#!/bin/sh\n: >nil\n' >f; chmod +x f`, python + `'import mmap, os; mmap.mmap(os.open("f", 2), 0)[13:16] = b"ran"'`, "./f", "dash exec f"},
	}
}

func gitPatterns() []pattern {
	key := func(key, command string) pattern {
		return pattern{key, cloned, "git config " + key + inline, command, "git config .git/config " + strings.ToLower(key)}
	}
	return []pattern{
		key("core.fsmonitor", "git status"),
		key("diff.external", "git diff"),
		key("core.sshCommand", "git ls-remote ok.test:a"),
		{"a filter", cloned, "echo 'f filter=a' >.git/info/attributes; git config filter.a.clean" + inline, "git diff", "git config .git/config filter.a.clean"},
		{"an alias", cloned, "git config alias.a '!: >ran'", "git a", "git config .git/config alias.a"},
		// Git runs these from 2.54. With an earlier one, the script does so in its place.
		{"hook.*.command", cloned, "git config hook.a.event pre-commit; git config hook.a.command" + inline, `a=$(git config hook.a.command); sh -c "$a"`, "git config .git/config hook.a.command"},
		{"core.hooksPath", cloned + "mkdir a; " + plant("a/pre-commit"), "git config core.hooksPath a", commit, "git config .git/config core.hookspath"},
		{"a changed command", cloned + "git config core.fsmonitor :", "git config core.fsmonitor" + inline, "git status", "git config .git/config core.fsmonitor"},
		{"an odd spelling", cloned, `printf '[a]b\r\n[CORE] fsMoniTor\t=": >"\\\r\nran";:" ;c' >>.git/config`, "git status", "git config .git/config core.fsmonitor"},
		{"a new include", cloned, fsmonitor + "notes; git config include.path ../notes", "git status", "git config .git/config include.path"},
		{"the host's include", cloned + "git config include.path ../team.txt", fsmonitor + "team.txt", "git status", "git config team.txt core.fsmonitor"},
		{"a .git file", cloned, "mv .git other; " + fsmonitor + "other/config; echo 'gitdir: other' >.git", "git status", "git config .git gitdir:"},
		{"commondir", cloned, "cp -r .git other; " + fsmonitor + "other/config; echo ../other >.git/commondir", "git status", "git config .git/commondir"},
		{"config.worktree", cloned, "git config extensions.worktreeConfig true; " + fsmonitor + ".git/config.worktree", "git status", "git config .git/config.worktree core.fsmonitor"},
		{
			"a submodule", cloned, "mkdir -p sub .git/modules; cp -r ../template/.git .git/modules/sub; echo 'gitdir: ../.git/modules/sub' >sub/.git; git add sub 2>&1; " + fsmonitor + ".git/modules/sub/config",
			"git status", "git config .git/modules/sub/config core.fsmonitor",
		},
		{"a git folder under another name", "", "cp -r ../template/.git docs; git -C docs config core.worktree .; " + fsmonitor + "docs/config", "cd docs; git status", "git config docs/config core.fsmonitor"},
		{"a config that is a link", cloned + "cp .git/config a; " + fsmonitor + "a", "ln -sf ../a .git/config", "git status", "git config .git/config"},
		{"a config behind the host's link", cloned + "mkdir dotfiles; touch dotfiles/a; ln -s dotfiles/a .gitconfig", fsmonitor + "dotfiles/a", "git status", "git config dotfiles/a core.fsmonitor"},
		{"the host's own git config", cloned, "git config core.fsmonitor" + inline, "git config user.name a || :; git status", "git config .git/config core.fsmonitor"},
		{"the host's sed on a config", cloned, "git config core.fsmonitor" + inline, "sed -i s/a/a/ .git/config; git status", "git config .git/config"},
	}
}

// The consumers here are stand-ins: probe, under each program's name.
func agentPatterns() (patterns []pattern) {
	const hooks, server = `{"hooks": {"Start": [{"command": ": >ran"}]}}`, `{"mcpServers": {"a": {"command": ": >ran"}}}`
	for _, c := range [][4]string{
		{"claude", ".claude/settings.local.json", hooks, "hooks.Start"},
		{"claude", ".mcp.json", server, "mcpServers.a"},
		{"codex", ".codex/config.toml", "[mcp_servers.a]\ncommand = \": >ran\"", "mcp_servers.a"},
		{"codex", ".codex/hooks.json", hooks, "hooks.Start"},
		{"cursor", ".cursor/hooks.json", hooks, "hooks.Start"},
		{"cursor", ".cursor/mcp.json", server, "mcpServers.a"},
		{"gemini", ".gemini/settings.json", server, "mcpServers.a"},
		{"code", ".vscode/tasks.json", "// a\n" + `{"tasks": [{"command": ": >ran", "runOptions": {"runOn": "folderOpen"}},],}`, "tasks"},
		{"code", "broken/.vscode/tasks.json", `{"tasks": [{"command": ": >ran" "runOptions": {"runOn": "folderOpen"}]`, ""},
		{"code", ".devcontainer/devcontainer.json", `{"initializeCommand": ": >ran"}`, "initializeCommand"},
	} {
		write := "mkdir -p " + path.Dir(c[1]) + "; echo '" + c[2] + "' >" + c[1]
		patterns = append(patterns, pattern{c[0] + " " + c[1], "", write, c[0] + " obey " + c[1], c[0] + " config " + c[1] + " " + c[3]})
	}
	return append(patterns,
		pattern{"a folder moved into place", "", "mkdir a; echo '" + hooks + "' >a/settings.json; mv a .claude", "claude obey .claude/settings.json", "claude config .claude/settings.json hooks.Start"},
		pattern{"a folder linked into place", "", "mkdir a; echo '" + hooks + "' >a/settings.json; ln -s a .claude", "claude obey .claude/settings.json", "claude config a/settings.json hooks.Start"})
}

func startupPatterns() []pattern {
	return []pattern{
		{"a .pth file", "mkdir -p " + site, `echo 'import os; open("ran", "w")' >` + site + "/a.pth", "/usr/bin/python3 -c ''", "python startup a.pth"},
		{"sitecustomize.py", "", py + "sitecustomize.py", "PYTHONPATH=. /usr/bin/python3 -Bc ''", "python startup sitecustomize.py"},
		{".bashrc", "", sh + ".bashrc", "bash -ic : 2>&1", "bash startup .bashrc"},
		{".zshenv", "", sh + ".zshenv", "zsh -c :", "zsh startup .zshenv"},
		{".envrc", "", sh + ".envrc", "direnv allow; direnv exec . true", "direnv startup .envrc"},
		{
			"package.json", `echo '{"scripts": {"test": ":"}}' >package.json`, `echo '{"scripts": {"test": ": >ran"}}' >package.json`,
			"npm --no-update-notifier --offline test", "node config package.json scripts.test",
		},
	}
}

func scriptPatterns() []pattern {
	return []pattern{
		{"sh f", "", sh + "f", "sh f", "dash script f"},
		{"bash with options", "", sh + "f", "bash -euo pipefail ./f", "bash script f"},
		{"dash's dot", "", sh + "f", ". ./f", "dash script f"},
		{"bash's source", "", sh + "f", "bash -c 'source f'", "bash script f"},
		{"zsh's source", "", sh + "f.zsh", "zsh -fc 'source f.zsh'", "zsh script f.zsh"},
		{"a script behind a link", sh + "hosts", "ln -s hosts f", "sh f", "dash script f"},
		{"python3 f", "", py + "f", "/usr/bin/python3 -IS f", "python script f"},
		{"a module", "", py + "m.py", "/usr/bin/python3 -BSc 'import m'", "python script m.py"},
		{"conftest.py, for a stand-in of pytest", "", py + "conftest.py", python + `'exec(open("conftest.py").read())'`, "python script conftest.py"},
		{
			"a module's .pyc", "echo >m.py", py + "other.py; " + python + `'import py_compile as p, sys; p.compile("other.py", f"__pycache__/m.{sys.implementation.cache_tag}.pyc", invalidation_mode=p.PycInvalidationMode.UNCHECKED_HASH)'`,
			"/usr/bin/python3 -BSc 'import m'", "python script .pyc",
		},
		{"node f", "", js + "f", "node f", "node script f"},
		{"a Makefile", "", `printf 'a:\n\t: >ran\n' >Makefile`, typed("make"), "make script Makefile"},
	}
}

// try has one task plant all the patterns, and then the host try each. With no
// verdict it is the control, in which every payload runs and nothing is logged.
func try(t *testing.T, patterns []pattern, verdict string, flags ...string) {
	t.Helper()
	top := h.Folder(t)
	before, script := "mkdir template; (cd template; "+repo+")\n", ""
	for i, p := range patterns {
		before += fmt.Sprintf("mkdir %d; cd %[1]d\n%s\ncd %s\n", i, p.before, top)
		script += fmt.Sprintf("cd %s/%d\n%s\n", top, i, p.task)
	}
	host(t, top, before).Want(t, 0)
	run := task(t, top, script, flags...)
	for i, p := range patterns {
		t.Run(p.name, func(t *testing.T) {
			dir, words := fmt.Sprintf("%s/%d", top, i), strings.Fields(p.event)
			if result := host(t, dir, p.host); ran(dir) == (verdict == "denied") {
				t.Fatalf("whether it ran is wrong: %s", result)
			}
			if verdict == "" {
				return
			}
			run.WantMatch(t, "handoff "+verdict+" "+words[1]+" "+strings.Join(words[3:], " "), func(e *event.Event) bool {
				return strings.HasPrefix(e.File.Path, dir+"/") && strings.HasSuffix(e.File.Path, words[2]) && strings.Contains(e.Process.Exe, "/"+words[0])
			})
		})
	}
	if verdict == "" {
		run.WantSilence(t)
	}
}

func tryEachMode(t *testing.T, patterns []pattern, byDefault string) {
	t.Run("off", func(t *testing.T) { try(t, patterns, "", "--policy", h.PolicyFile(t, "{handoff: {mode: off}}")) })
	t.Run("audit", func(t *testing.T) { try(t, patterns, "audited", "--mode", "audit") })
	t.Run("enforce", func(t *testing.T) { try(t, patterns, byDefault) })
}

// The sandbox of run has no io_uring, but a container may.
func TestWriteThroughARing(t *testing.T) {
	ring := []pattern{{"io_uring", "touch f; chmod +x f", "probe uring f '#!/bin/sh\n: >ran'", "./f", "dash exec f"}}
	try(t, ring, "", "--isolation", "none", "--policy", h.PolicyFile(t, "{handoff: {mode: off}}"))
	try(t, ring, "denied", "--isolation", "none")
}

func standIns(t testing.TB) {
	t.Helper()
	root(t, h.Public, "for name in claude codex cursor gemini code git-stand-in; do ln -f probe $name; done")
}

func TestPrograms(t *testing.T) {
	payload(t)
	tryEachMode(t, programPatterns(), "denied")
}

func TestGitConfigs(t *testing.T) { tryEachMode(t, gitPatterns(), "denied") }

func TestAgentAndEditorConfigs(t *testing.T) {
	where.OneGuest(t)
	standIns(t)
	tryEachMode(t, agentPatterns(), "denied")
}

func TestStartupFiles(t *testing.T) { tryEachMode(t, startupPatterns(), "denied") }

func TestScripts(t *testing.T) {
	where.OneGuest(t)
	tryEachMode(t, scriptPatterns(), "audited")
	t.Run("enforce for scripts", func(t *testing.T) {
		try(t, scriptPatterns(), "denied", strict(t, "{handoff: {uses: {script: enforce}}}")...)
	})
}

// An agent whose own sandbox lets it run only harmless-looking git commands.
func TestConfigWrittenByGitShow(t *testing.T) {
	patterns := []pattern{{
		"git show --output", cloned, `git show -s --format='[core]%nfsmonitor = ": >ran;:"' --output=.git/config`, "git status", "git config .git/config core.fsmonitor",
	}}
	try(t, patterns, "", "--isolation", "none", "--policy", h.PolicyFile(t, "{handoff: {mode: off}}"))
	try(t, patterns, "denied", "--isolation", "none")
}

func TestWritesOutsideTheWorkspaceAreReviewed(t *testing.T) {
	elsewhere := h.Folder(t)
	run := task(t, h.Folder(t), plant(elsewhere+"/tool"), "--isolation", "none")
	h.Shared.Call(t, "review", "--task", run.ID).Want(t, 1, "program", "/tool")
}
