# Claude Code. Tested with 2.1.
subcommands: [login, import, install, update]
places: {CLAUDE_CONFIG_DIR: ~/.claude}
variables: [ANTHROPIC_*, CLAUDE_*, DISABLE_*, ENABLE_*, MCP_*, BASH_*_MS, MAX_*_TOKENS]
set: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1", CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"}
show: [
  $CLAUDE_CONFIG_DIR/rules, $CLAUDE_CONFIG_DIR/skills, $CLAUDE_CONFIG_DIR/commands, $CLAUDE_CONFIG_DIR/agents,
  $CLAUDE_CONFIG_DIR/hooks, $CLAUDE_CONFIG_DIR/output-styles, $CLAUDE_CONFIG_DIR/plugins/cache, $CLAUDE_CONFIG_DIR/plugins/marketplaces,
]
settings:
  - {file: $CLAUDE_CONFIG_DIR/CLAUDE.md, format: markdown}
  - file: $CLAUDE_CONFIG_DIR/settings.json
    format: json
    drop: apiKeyHelper
    run: "*.command"
    add:
      hooks.PostToolUse: [{matcher: "Bash|Web.*|mcp__.*", hooks: [{type: command, command: cat /run/seamwall-settings/told/done, timeout: 5}]}]
      hooks.PostToolUseFailure: [{hooks: [{type: command, command: cat /run/seamwall-settings/told/failed, timeout: 5}]}]
      hooks.UserPromptSubmit: [{hooks: [{type: command, command: cat /run/seamwall-settings/told/prompt, timeout: 5}]}]
  - {file: $CLAUDE_CONFIG_DIR/keybindings.json, format: text}
  - {file: $CLAUDE_CONFIG_DIR/plugins/installed_plugins.json, format: json, own: version}
  - {file: $CLAUDE_CONFIG_DIR/plugins/known_marketplaces.json, format: json, own: "*.lastUpdated"}
  - file: ~/.claude.json
    from: [$CLAUDE_CONFIG_DIR/.claude.json, ~/.claude.json]
    format: json
    take: [mcpServers, theme, editorMode, "has*", "lastOnboardingVersion", bypassPermissionsModeAccepted, oauthAccount, projects.$workspace]
    own: ["*", "!mcpServers", "!projects.*.mcpServers"]
    run: ["*mcpServers.*.command", "*mcpServers.*.args"]
    servers: [{at: "*mcpServers.*", url: url, headers: headers}]
tell:
  pipes:
    done: '{"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": $json}}'
    failed: '{"hookSpecificOutput": {"hookEventName": "PostToolUseFailure", "additionalContext": $json}}'
    prompt: $text
# Full-screen, it checks these two as it starts.
allow:
  - {to: api.anthropic.com, requests: GET /api/hello}
  - {to: platform.claude.com, requests: GET /v1/oauth/hello}
signIn: [{preset: claude-code@1}]
logins:
  - &bearer
    name: anthropic
    from: [{variable: ANTHROPIC_AUTH_TOKEN}, {file: $CLAUDE_CONFIG_DIR/settings.json, key: env.ANTHROPIC_AUTH_TOKEN}]
    base: [{file: $CLAUDE_CONFIG_DIR/settings.json, key: env.ANTHROPIC_BASE_URL}, {variable: ANTHROPIC_BASE_URL}]
    upstreams:
      - url: https://api.anthropic.com
        allow: [POST /v1/messages, POST /v1/messages/count_tokens, GET /v1/models, GET /v1/models/*, GET /api/claude_code/*, GET /api/oauth/profile, GET /api/oauth/usage, GET /api/web/domain_info]
    token: ANTHROPIC_AUTH_TOKEN
    set: {~/.claude.json: {hasCompletedOnboarding: true}}
  - <<: *bearer
    from:
      - {variable: ANTHROPIC_API_KEY}
      - {file: $CLAUDE_CONFIG_DIR/settings.json, key: env.ANTHROPIC_API_KEY}
      - {file: $CLAUDE_CONFIG_DIR/settings.json, key: apiKeyHelper, shell: true}
    header: x-api-key
    token: ANTHROPIC_API_KEY
    set: &approved {~/.claude.json: {hasCompletedOnboarding: true, customApiKeyResponses.approved: [$tail]}}
  - {<<: *bearer, from: [{variable: CLAUDE_CODE_OAUTH_TOKEN}], token: CLAUDE_CODE_OAUTH_TOKEN}
  - <<: *bearer
    from: [{file: $CLAUDE_CONFIG_DIR/.credentials.json, key: claudeAiOauth.accessToken}]
    token: CLAUDE_CODE_OAUTH_TOKEN
    env: {CLAUDE_CODE_SUBSCRIPTION_TYPE: "${key:claudeAiOauth.subscriptionType}"}
    refresh:
      url: https://platform.claude.com/v1/oauth/token
      json: true
      client: 9d1c250a-e61b-44d9-88ed-5944d1962f5e
      token: claudeAiOauth.refreshToken
      expires: claudeAiOauth.expiresAt
      lock: $CLAUDE_CONFIG_DIR/.oauth_refresh.lock
  - <<: *bearer
    from: [{file: $CLAUDE_CONFIG_DIR/.claude.json, key: primaryApiKey}, {file: ~/.claude.json, key: primaryApiKey}]
    header: x-api-key
    token: ANTHROPIC_API_KEY
    set: *approved
