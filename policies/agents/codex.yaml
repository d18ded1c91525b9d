# Codex. Tested with 0.177.
subcommands: [login, resume, review, apply, update, sandbox]
places: {CODEX_HOME: ~/.codex}
variables: [CODEX_*, OPENAI_*]
show: [$CODEX_HOME/AGENTS.md, $CODEX_HOME/AGENTS.override.md, $CODEX_HOME/prompts, $CODEX_HOME/agents, "$CODEX_HOME/skills/[^.]*", $CODEX_HOME/rules/*, ~/.agents/skills]
settings:
  - file: $CODEX_HOME/config.toml
    format: toml
    drop: [projects, "!projects.$workspace"]
    own: [projects, notice, tui.model_availability_nux, hooks.state]
    run: [notify, mcp_servers.*.command, mcp_servers.*.args]
    inherit: env_vars
    add:
      hooks.PostToolUse: [{hooks: [{type: command, command: cat /run/seamwall-settings/told/done, timeout: 5}]}]
      # It runs a hook only with the digest that its app server's hooks/list gives.
      hooks.state: {"$file:post_tool_use:$index:0": {trusted_hash: "sha256:2b2105e62c553262f24d429f1a8b41f511fc44c44aec3132dd6dc64536d50c43"}}
    follow: "*instructions_file"
    set: {cli_auth_credentials_store: file, check_for_update_on_startup: false, analytics.enabled: false}
    servers:
      - {at: mcp_servers.*, url: url, headers: http_headers, variable: bearer_token_env_var}
      - {at: model_providers.*, url: base_url, headers: http_headers, key: experimental_bearer_token, variable: env_key}
  - {file: $CODEX_HOME/hooks.json, format: json, run: "*.command"}
  - {file: $CODEX_HOME/auth.json, format: json, take: tokens.account_id}
# It goes on without a WebSocket, and without the catalogue of plug-ins that it looks for at each start.
expected: ["codex → WEBSOCKET *", "codex → *chatgpt.com*", "*.githubusercontent.com", "codex → *github*", "git-remote-http → github.com"]
tell:
  pipes: {done: '{"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": $json}}'}
signIn: [{preset: codex@1}]
logins:
  - &key
    name: openai
    from: [{variable: CODEX_API_KEY}]
    base: [{file: $CODEX_HOME/config.toml, format: toml, key: openai_base_url}]
    upstreams: [{url: https://api.openai.com/v1, allow: [POST /responses, POST /responses/*, GET /models]}]
    token: [OPENAI_API_KEY, CODEX_API_KEY]
    set:
      $CODEX_HOME/auth.json: {auth_mode: apikey, OPENAI_API_KEY: $token, tokens: null}
      $CODEX_HOME/config.toml: {features.api_key_model_discovery: false} # for which it would wait on chatgpt.com
  - name: openai
    from: [{file: $CODEX_HOME/auth.json, key: tokens.access_token}]
    upstreams:
      - url: https://chatgpt.com/backend-api
        allow: [POST /codex/responses, POST /codex/responses/*, GET /codex/models, GET /wham/usage, GET /wham/config/*, GET /wham/accounts/check, GET /wham/settings/*]
    set:
      $CODEX_HOME/auth.json: {auth_mode: chatgpt, tokens.access_token: $token, tokens.refresh_token: none, tokens.id_token: "${claims:tokens.id_token}", last_refresh: $now}
      $CODEX_HOME/config.toml: {features.apps: false} # ChatGPT's connectors act in your other accounts
    refresh: {url: https://auth.openai.com/oauth/token, json: true, client: app_EMoamEEZ73f0CkXaXp7hrann, token: tokens.refresh_token, id: tokens.id_token, time: last_refresh}
  - {<<: *key, from: [{file: $CODEX_HOME/auth.json, key: OPENAI_API_KEY}, {variable: OPENAI_API_KEY}]}
