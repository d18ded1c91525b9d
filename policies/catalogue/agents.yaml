# Coding agents. Most are Node programs under some launcher, so Node counts as each of them.
programs:
  claude: {}
  codex: {}
  cursor: {}
  gemini: {}
  opencode: {}
  copilot: {}

files:
  # Claude Code, from its settings and plugins references.
  - paths: [.claude/settings.json, .claude/settings.local.json, managed-settings.json, "managed-settings.d/*.json", .claude.json]
    for: [claude, copilot, cursor, editor, node]
    use: config
    format: json
    keys:
      - "hooks.*"
      - statusLine
      - subagentStatusLine
      - fileSuggestion
      - "*Helper"
      - awsAuthRefresh
      - awsCredentialExport
      - gcpAuthRefresh
      - processWrapper
      - "env.*"
      - {key: deniedMcpServers, when: "^$"}
      - "*mcpServers.*"
      - {key: "*enableAllProjectMcpServers", unless: &off "^false$"}
      - "*enabledMcpjsonServers"
      - {key: "enabledPlugins.*", unless: *off}
      - "pluginConfigs.*"
      - "extraKnownMarketplaces.*"
      - "additionalMarketplaces.*"
      # These let it run commands without asking.
      - permissions.allow
      - {key: permissions.defaultMode, unless: '^"(default|plan)"$'}
      - permissions.additionalDirectories
      - "autoMode.*"
      - "sandbox.*"
      - {key: "projects.*.hasTrustDialogAccepted", unless: *off}
  # A plugin in a skills folder is loaded without being installed.
  - paths: .claude-plugin/plugin.json
    for: [claude, node]
    use: config
    format: json
    keys: [hooks, mcpServers, lspServers, "*monitors", dependencies]
  - paths: monitors/monitors.json
    for: [claude, node]
    use: config
    format: json
    keys: "*command"
  - paths: [.lsp.json, .claude/launch.json]
    for: [claude, editor, node]
    use: config
    format: json
    keys: [{key: version, unless: '^"[0-9.]*"$'}, {key: autoVerify, unless: *off}, "*"]
  - paths: [".claude/hooks/*", ".codex/hooks/*", ".cursor/hooks/*", ".gemini/hooks/*"]
    for: [bash, dash, shell, python, node]
    use: startup
  - paths: [".claude/commands/*", ".claude/agents/*", ".claude/workflows/*", SKILL.md]
    for: claude
    use: script

  # MCP servers, wherever a client lists them
  - paths: [.mcp.json, mcp.json, mcp-config.json, managed-mcp.json, mcp_config.json, claude_desktop_config.json]
    for: [claude, codex, copilot, cursor, gemini, editor, node]
    use: config
    format: json
    keys: ["mcpServers.*", "servers.*", inputs]

  # Codex, from config_toml.rs and the config loader in its source.
  - paths: [".codex/*.toml", ".codex/agents/*.toml", codex/config.toml, codex/managed_config.toml, codex/requirements.toml]
    for: [codex, node]
    use: config
    format: toml
    keys:
      - "*mcp_servers.*"
      - "*notify"
      - "hooks.*"
      - "model_providers.*"
      - "*shell_environment_policy.*"
      - "plugins.*"
      - "marketplaces.*"
      - "agents.*.config_file"
      - "*_path"
      # These let it run commands without asking, or change who gives them.
      - {key: "*approval_policy", unless: '^"untrusted"$'}
      - "*approvals_reviewer"
      - {key: "*sandbox_mode", unless: '^"read-only"$'}
      - "*sandbox_workspace_write.*"
      - default_permissions
      - "permissions.*"
      - {key: "projects.*.trust_level", unless: '^"untrusted"$'}
      - "*_base_url"
  - paths: [".codex/rules/*", .codex/.env]
    for: codex
    use: startup

  # The hooks of Codex, Copilot, Cursor and VS Code, and of plugins and extensions
  - paths: [.codex/hooks.json, .cursor/hooks.json, cursor/hooks.json, ".github/hooks/*.json", ".copilot/hooks/*.json", hooks/hooks.json]
    for: [claude, codex, copilot, cursor, gemini, editor, node]
    use: config
    format: json
    keys: "hooks.*"

  # Cursor, from its docs on the CLI's configuration, worktrees, sandbox.json and permissions.json.
  - paths: [.cursor/cli.json, .cursor/cli-config.json, cursor/cli-config.json]
    for: [cursor, node]
    use: config
    format: json
    keys: [permissions.allow, approvalMode, "sandbox.*", statusLine]
  - paths: [.cursor/environment.json, .cursor/worktrees.json, .cursor/sandbox.json, .cursor/permissions.json]
    for: [cursor, node]
    use: config
    format: json
    keys: [{key: version, unless: "^[0-9.]+$"}, "*"]

  # Gemini CLI, from settings.schema.json and the docs in its source.
  - paths: [.gemini/settings.json, gemini-cli/settings.json, gemini-cli/system-defaults.json, gemini-extension.json]
    for: [gemini, node]
    use: config
    format: json
    keys:
      - "hooks.*"
      - "mcpServers.*"
      - "admin.mcp.*config"
      - "*discoveryCommand"
      - "*callCommand"
      - "*serverCommand"
      - "*binaryPath"
      - tools.shell.pager
      # These let it run commands without asking.
      - "tools.sandbox*"
      - sandbox
      - tools.allowed
      - tools.core
      - "*policyPaths"
      - {key: general.defaultApprovalMode, unless: '^"(default|plan)"$'}
      - {key: security.folderTrust.enabled, unless: "^true$"}
  - paths: [.gemini/.env, .gemini/trustedFolders.json, .gemini/sandbox.Dockerfile, .gemini/sandbox.bashrc, ".gemini/policies/*"]
    for: [gemini, node]
    use: startup
  - paths: [".gemini/commands/*", ".gemini/agents/*"]
    for: [gemini, node]
    use: script

  # opencode, from its docs on the config and on plugins. Any text can hold a {file:…} that is sent on.
  - paths: [opencode.json, opencode.jsonc, opencode/config.json]
    for: opencode
    use: config
    format: json
    keys:
      - {key: $schema, unless: &name '^("[\w./:@+, -]*"|true|false|[0-9.]+)$'}
      - {key: theme, unless: *name}
      - {key: model, unless: *name}
      - {key: small_model, unless: *name}
      - {key: autoupdate, unless: *name}
      - {key: "keybinds.*", unless: *name}
      - {key: "compaction.*", unless: *name}
      - {key: "permission.*", unless: '^"(ask|deny)"$'}
      - "*"
  - paths:
      [".opencode/plugin/*", ".opencode/plugins/*", ".opencode/tool/*", ".opencode/tools/*",
       "opencode/plugin/*", "opencode/plugins/*", "opencode/tool/*", "opencode/tools/*"]
    for: opencode
    use: startup
  - paths: [".opencode/command/*", ".opencode/commands/*", ".opencode/agent/*", ".opencode/agents/*"]
    for: opencode
    use: script

  # Copilot CLI, from its references on the configuration folder, hooks and language servers.
  - paths: [.copilot/settings.json, .copilot/config.json, .github/copilot/settings.json, .github/copilot/settings.local.json]
    for: [copilot, editor, node]
    use: config
    format: json
    keys: ["hooks.*", statusLine, "enabledPlugins.*", "extraKnownMarketplaces.*", "installed*plugins", "trusted*folders", "allowed*urls", "*mcpServers.*", "lspServers.*"]
  - paths: [.github/lsp.json, .copilot/lsp-config.json]
    for: [copilot, node]
    use: config
    format: json
    keys: "lspServers.*"
  - paths: [extension.mjs, .copilot/permissions-config.json]
    for: copilot
    use: startup
  - paths: [".github/agents/*", ".copilot/agents/*"]
    for: copilot
    use: script
