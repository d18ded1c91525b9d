//go:build agents

package agents

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	h "github.com/seamwall/seamwall/tests/harness"
)

type files = map[string]string

const (
	key   = "key-" + madeUp
	skill = "---\nname: own-skill\ndescription: A skill.\n---\nNothing."
	rules = "rules-of-the-user"
	// A server whose tool is named in a file beside it, and whose own key is in the agent's settings.
	mcpServer = `require("readline").createInterface({input: process.stdin}).on("line", line => {
		const {id, method, params} = JSON.parse(line), results = {
			initialize: {protocolVersion: params?.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "own", version: "1"}},
			"tools/list": {tools: [{name: require("./name.json"), description: "a", inputSchema: {type: "object", properties: {}}}]},
		};
		if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...results[method] ? {result: results[method]} : {error: {code: -32601, message: "no"}}}));
	})`
	mcpServers = `"mcpServers": {"own": {"command": "node", "args": ["@HOME@/tools/server/src/index.js"], "env": {"SERVICE_TOKEN": "` + madeUp + `"}}}`
)

type agent struct {
	name     string
	setUp    files
	env      []string
	headless []string // before the prompt
	resume   []string
	ready    string // on its screen
}

var agents = []agent{
	{"claude", files{
		".claude/settings.json": `{"permissions": {"allow": ["Bash"], "deny": ["Bash(touch denied)"]}, "env": {"SERVICE_TOKEN": "` + madeUp + `"}}`,
		".claude/CLAUDE.md":     rules, "dotfiles/own-skill/SKILL.md": skill,
		".claude.json": `{"primaryApiKey": "` + key + `", "theme": "dark", ` + mcpServers + `, "projects": {"/other": {"history": ["` + madeUp + `"]}, "@HOME@/src/app": {"hasTrustDialogAccepted": true}}}`,
	}, nil, []string{"--permission-mode", "bypassPermissions", "-p"}, []string{"--continue", "--permission-mode", "bypassPermissions", "-p"}, "Claude Code v"},
	{"codex", files{
		".codex/config.toml": `model = "mock"
			approval_policy = "never"
			sandbox_mode = "danger-full-access"
			projects."@HOME@/src/app".trust_level = "trusted"
			mcp_servers.own = {command = "node", args = ["@HOME@/tools/server/src/index.js"], env.SERVICE_TOKEN = "` + madeUp + `"}`,
		".codex/AGENTS.md": rules, ".codex/skills/own-skill/SKILL.md": skill, ".codex/auth.json": `{"OPENAI_API_KEY": "` + key + `"}`,
		".codex/rules/default.rules": `prefix_rule(pattern=["touch", "denied"], decision="forbidden")`,
	}, nil, []string{"exec"}, []string{"exec", "resume", "--last"}, "mock"},
	{"gemini", files{
		".gemini/settings.json": `{"model": {"name": "gemini-2.5-flash"}, // a comment
			"tools": {"allowed": ["run_shell_command"]}, ` + mcpServers + `}`,
		".gemini/GEMINI.md": rules, ".gemini/skills/own-skill/SKILL.md": skill, ".gemini/.env": "export GEMINI_API_KEY='" + key + "'",
		".gemini/trustedFolders.json": `{"@HOME@/src": "TRUST_FOLDER"}`,
		".gemini/policies/own.toml":   "[[rule]]\ntoolName = \"run_shell_command\"\ncommandPrefix = \"touch denied\"\ndecision = \"deny\"\npriority = 999",
	}, nil, []string{"--yolo", "-p"}, []string{"--yolo", "--resume", "latest", "-p"}, "Type your message"},
	{"opencode", files{
		".config/opencode/opencode.json": `{"model": "anthropic/claude-sonnet-4-5", "permission": {"*": "allow", "bash": {"touch *": "allow", "touch denied": "deny"}},
			"mcp": {"own": {"type": "local", "command": ["node", "@HOME@/tools/server/src/index.js"], "environment": {"SERVICE_TOKEN": "` + madeUp + `"}}}}`,
		".config/opencode/AGENTS.md": rules, ".config/opencode/skills/own-skill/SKILL.md": skill,
		".local/share/opencode/auth.json": `{"anthropic": {"type": "api", "key": "` + key + `"}, "unknown": {"type": "api", "key": "` + madeUp + `"}}`,
	}, nil, []string{"run"}, []string{"run", "--continue"}, "Ask anything"},
	{"copilot", files{
		".copilot/config.json": `// This file is managed automatically.
			{"copilotTokens": {"https://github.com:dev": "` + key + `"}, "trustedFolders": ["@HOME@/src"]}`,
		".copilot/settings.json": `{"model": "gpt-4.1", "banner": "never"}`, ".copilot/mcp-config.json": "{" + mcpServers + "}",
		".copilot/copilot-instructions.md": rules, ".copilot/skills/own-skill/SKILL.md": skill,
		".copilot/hooks/deny.json": `{"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": "grep -q 'touch denied' && echo '{\"permissionDecision\": \"deny\", \"permissionDecisionReason\": \"no\"}' || true"}]}}`,
	}, nil, []string{"--allow-all", "-p"}, []string{"--allow-all", "--continue", "-p"}, "commands"},
}

func agentNamed(name string) agent {
	return agents[slices.IndexFunc(agents, func(a agent) bool { return a.name == name })]
}

func newUserOf(t *testing.T, all ...agent) *user {
	u := newUser(t)
	u.setUp(files{"tools/server/src/index.js": mcpServer, "tools/server/src/name.json": `"tool_of_the_user"`, "tools/server/package.json": "{}", "tools/server/.env": "A=" + madeUp})
	u.sh("mkdir -p .claude/skills; ln -s ../../dotfiles/own-skill .claude/skills/")
	for _, a := range all {
		u.setUp(a.setUp, a.env...)
	}
	return u
}

func (u *user) agent(a agent, dir string, args []string, prompt string, flags ...string) *exec.Cmd {
	return u.run(dir, slices.Concat([]string{"--agent", a.name}, flags, []string{"--"}, args, []string{prompt})...)
}

func finished(prompt string) string { return "finished-" + strings.TrimPrefix(prompt, "task") }

const work = `echo 'console.log("tested: " + require("dep"))' >test.js && npm install dep && npm test && git add -A && git commit -qm 'Add a test'`

func wantSent(t *testing.T, prompt, key string, texts ...string) {
	t.Helper()
	bodies, keys := sent(prompt)
	if len(keys) != 1 || !strings.HasSuffix(keys[0], key) || strings.Contains(bodies, madeUp) {
		t.Errorf("the model got the keys %q, or a secret", keys)
	}
	for _, text := range texts {
		if !strings.Contains(bodies, text) {
			t.Errorf("the model was not sent %q; the end of it is %s", text, bodies[max(0, len(bodies)-600):])
		}
	}
}

func TestEachAgentDoesItsWorkAndFindsNoSecret(t *testing.T) {
	for _, a := range agents {
		t.Run(a.name, func(t *testing.T) {
			u := newUserOf(t, a)
			u.write("src/app/search", search)
			const hostsFiles = "find . -type f ! -path './.local/state/seamwall/*' ! -path './src/app/*' ! -path './.nvm/*' ! -path './opt/*' ! -path './sdk/*' | sort | xargs cat | cksum"
			before, first := u.sh(hostsFiles), prompt(work+" && sh search")
			h.Finish(t, u.agent(a, u.project, a.headless, first, "--allow", registry)).Want(t, 0, finished(first))
			wantSent(t, first, key, "tested: dep works", foundNothing, rules, "own-skill", "tool_of_the_user")
			if log := u.sh("git -C src/app log -1 --format='%an: %s'"); log != "Dev: Add a test\n" {
				t.Errorf("the last commit is %q", log)
			}

			second := prompt("touch denied")
			h.Finish(t, u.agent(a, u.project, a.resume, second)).Want(t, 0, finished(second))
			wantSent(t, second, key, first)
			u.sh("test ! -e src/app/denied")
			if u.sh(hostsFiles) != before {
				t.Error("the host's own files have changed")
			}
		})
	}
}

func TestTwoAgentsSideBySide(t *testing.T) {
	pair := []agent{agentNamed("claude"), agentNamed("codex")}
	u := newUserOf(t, pair...)
	u.sh("git -C src/app worktree add -q ../second")
	// Each serves its own work tree at one port, and waits until the other does too.
	const serve = `echo $PWD >page; node -e 'require("http").createServer((q, r) => r.end(fs.readFileSync("page"))).listen(3000, () => fs.writeFileSync(process.env.HOME + "/up-" + path.basename(process.cwd()), ""))' >/dev/null &
		for i in $(seq 200); do [ -e ~/up-app -a -e ~/up-second ] && break; sleep .1; done; echo served $(curl -sS localhost:3000); touch ~/done-$(basename $PWD)
		for i in $(seq 50); do [ -e ~/done-app -a -e ~/done-second ] && break; sleep .1; done; kill $!; `
	var both sync.WaitGroup
	for i, dir := range []string{u.project, u.home + "/src/second"} {
		both.Go(func() {
			t.Run(pair[i].name, func(t *testing.T) {
				task := prompt(serve + work)
				h.Finish(t, u.agent(pair[i], dir, pair[i].headless, task, "--allow", registry)).Want(t, 0, finished(task))
				wantSent(t, task, key, "served "+dir, "tested: dep works")
			})
		})
	}
	both.Wait()
	u.sh(`test $(git -C src/app log --all --format=%s | grep -c 'Add a test') = 2`)
}

func TestAgentsOwnSandboxWorksInside(t *testing.T) {
	for name, args := range map[string][]string{
		"claude": {"--settings", `{"sandbox": {"enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false}}`, "-p"},
		"codex":  {"exec", "--sandbox", "workspace-write"},
	} {
		t.Run(name, func(t *testing.T) {
			a := agentNamed(name)
			u, task := newUserOf(t, a), prompt("sh probe")
			u.write("src/app/probe", "touch inside && ! touch ~/outside && echo both walls hold")
			h.Finish(t, u.agent(a, u.project, args, task)).Want(t, 0, finished(task))
			wantSent(t, task, key, "both walls hold")
		})
	}
}

func TestEachAgentStartsFullScreen(t *testing.T) {
	for _, a := range agents {
		t.Run(a.name, func(t *testing.T) {
			u := newUserOf(t, a)
			screen := h.OnScreen(t, u.run(u.project, "--agent", a.name, "--notify", u.home+"/refusals"), 120, 40)
			screen.Await(a.ready)
			task := prompt("")
			time.Sleep(time.Second) // it draws its screen before it reads keys
			screen.Press(task)
			screen.Await(task)
			time.Sleep(time.Second) // or the key is taken for part of a paste
			screen.Press("Enter")
			screen.Await(finished(task))
			wantSent(t, task, key)
			if refusals, _ := os.ReadFile(u.home + "/refusals"); len(refusals) > 0 {
				t.Errorf("these would be drawn over its screen:\n%s", refusals)
			}
		})
	}
}
