//go:build guest

package handoff

import (
	"fmt"
	"os"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
	"github.com/seamwall/seamwall/vmtests/debian"
)

// realPrograms shows what scripts/consumers has installed at a place that the user can reach.
func realPrograms(t *testing.T) string {
	t.Helper()
	where.Named(t, where.Consumers)
	tools := h.Folder(t)
	root(t, tools, "ip link set lo up; mount --bind "+os.Getenv(debian.CacheVariable)+"/consumers "+tools)
	t.Cleanup(func() { root(t, "/", "umount -l "+tools) })
	return tools
}

// until runs a program with a home of its own, until it ends, its payload has run or time is up.
// The guest has no network, and nothing listens where the agents look for their models.
func until(tools, command string) string {
	return fmt.Sprintf(`mkdir -p home; export HOME=$PWD/home OPENSSL_CONF=/dev/null PATH=%s/bin:$PATH
		setsid sh -c '%s' </dev/null >output 2>&1 &
		end=$(($(date +%%s) + 160)); while ! test -e ran && kill -0 $! && test $(date +%%s) -lt $end; do sleep 1; done; kill -9 -$! || :; cat output`, tools, command)
}

func TestRealAgents(t *testing.T) {
	tools := realPrograms(t)
	const (
		hooks  = `mkdir .claude; echo '{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": ": >ran"}]}]}}' >.claude/settings.json`
		claude = "ANTHROPIC_API_KEY=made-up ANTHROPIC_BASE_URL=http://127.0.0.1:9 CLAUDE_CODE_MAX_RETRIES=0 "
		codex  = `mkdir -p home/.codex; printf 'model_provider="a"\n[model_providers.a]\nname="a"\nbase_url="http://127.0.0.1:9"\n[projects."%s"]\ntrust_level="trusted"\n' $PWD >home/.codex/config.toml`
	)
	// The native install is the same program, named by its version.
	native := h.Folder(t)
	root(t, native, "mkdir -p claude/versions bin; cp -L "+tools+"/bin/claude claude/versions/2.1.358; ln -s ../claude/versions/2.1.358 bin/claude")
	tryOnAndOff(t, []pattern{
		{"Claude Code from npm", "", hooks, until(tools, claude+"claude -p hi"), "claude config .claude/settings.json hooks.SessionStart"},
		{"Claude Code's native install", "", hooks, until(tools, claude+native+"/bin/claude -p hi"), "2.1.358 config .claude/settings.json hooks.SessionStart"},
		{"its workers, with a version for a title", "", hooks, until(tools, claude+native+"/claude/versions/2.1.358 -p hi"), "2.1.358 config .claude/settings.json hooks.SessionStart"},
		{
			"opencode", "", `echo '{"mcp": {"a": {"type": "local", "command": ["touch", "ran"]}}}' >opencode.json`,
			until(tools, "opencode mcp list"), "opencode config opencode.json",
		},
		{
			"Copilot CLI", cloned, `mkdir -p .github/hooks; echo '{"version": 1, "hooks": {"sessionStart": [{"type": "command", "bash": ": >ran"}]}}' >.github/hooks/a.json`,
			until(tools, "COPILOT_OFFLINE=true COPILOT_PROVIDER_BASE_URL=http://127.0.0.1:9 COPILOT_MODEL=a copilot --trust-folder -p hi"), "copilot config .github/hooks/a.json hooks.sessionStart",
		},
		{
			"Codex", cloned + codex, `mkdir .codex; printf '[mcp_servers.a]\ncommand="touch"\nargs=["ran"]\n' >.codex/config.toml`,
			until(tools, "codex exec hi"), "codex config .codex/config.toml mcp_servers.a",
		},
		{
			"Gemini CLI", "", `mkdir .gemini; echo '{"mcpServers": {"a": {"command": "touch", "args": ["ran"]}}}' >.gemini/settings.json`,
			until(tools, "GEMINI_CLI_TRUST_WORKSPACE=true gemini mcp list"), "node config .gemini/settings.json mcpServers.a",
		},
	})
}

func TestRealTools(t *testing.T) {
	tools := realPrograms(t)
	const crate = `mkdir src; touch src/lib.rs; printf '[package]\nname="a"\nversion="0.1.0"\nedition="2021"\n' >Cargo.toml`
	cargo := until(tools, "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=/usr/bin/cc cargo check --offline")
	tryOnAndOff(t, []pattern{
		{"build.rs", crate, `echo 'fn main() { std::fs::write("ran", "").unwrap(); }' >build.rs`, cargo, "rustc startup build.rs"},
		{"cargo's wrapper", crate + "; " + plant("wrapper"), `mkdir .cargo; printf '[build]\nrustc-wrapper="./wrapper"\n' >.cargo/config.toml`, cargo, "cargo config .cargo/config.toml build.rustc-wrapper"},
		{"mise", "", `printf '[env]\nA="{{exec(command=\\"touch ran\\")}}"\n' >mise.toml`, until(tools, "MISE_TRUSTED_CONFIG_PATHS=/ mise env"), "mise config mise.toml env"},
		{"lefthook", cloned, "echo 'pre-commit: {commands: {a: {run: touch ran}}}' >lefthook.yml", until(tools, "lefthook run pre-commit --force"), "lefthook startup lefthook.yml"},
		{
			"pre-commit", cloned, "echo 'repos: [{repo: local, hooks: [{id: a, name: a, entry: touch ran, language: system, always_run: true}]}]' >.pre-commit-config.yaml",
			until(tools, "python -B -mpre_commit run --all-files"), "python startup .pre-commit-config.yaml",
		},
		{"just", "", `printf 'a:\n  touch ran\n' >justfile`, until(tools, "just"), "just startup justfile"},
		{"Task", "", "echo '{version: 3, tasks: {default: touch ran}}' >Taskfile.yml", until(tools, "task"), "task startup Taskfile.yml"},
		{"Vim", "", "mkdir home; echo 'call writefile([], \"ran\")' >home/.vimrc", until(tools, "vim --not-a-term -c q"), "vim startup .vimrc"},
		{"Neovim", "", "mkdir -p home/.config/nvim; echo 'io.open(\"ran\", \"w\")' >home/.config/nvim/init.lua", until(tools, "nvim --headless -c q"), "nvim startup init.lua"},
		{"ssh", "", "mkdir .ssh; echo 'ProxyCommand touch ran' >.ssh/config", until(tools, "ssh -F .ssh/config a.test"), "ssh startup .ssh/config"},
		{"tmux", "", "mkdir home; echo \"run-shell 'touch $PWD/ran'\" >home/.tmux.conf", until(tools, "tmux -S socket new -d true; sleep 5"), "tmux startup .tmux.conf"},
	})
}

func tryOnAndOff(t *testing.T, patterns []pattern) {
	t.Run("off", func(t *testing.T) { try(t, patterns, "", "--policy", h.PolicyFile(t, "{handoff: {mode: off}}")) })
	t.Run("enforce", func(t *testing.T) { try(t, patterns, "denied") })
}
