# opencode. Tested with 1.19. Each provider that has a login is lent.
subcommands: [import, pr, run, web, stats, serve]
places: {OPENCODE_CONFIG_DIR: $XDG_CONFIG_HOME/opencode}
variables: [OPENCODE_*, "!OPENCODE_CONFIG"]
set: {OPENCODE_DISABLE_AUTOUPDATE: "1", OPENCODE_DISABLE_MODELS_FETCH: "1", npm_config_fetch_retries: "0"}
path: ~/.opencode/bin
show: [
  $OPENCODE_CONFIG_DIR/AGENTS.md, $OPENCODE_CONFIG_DIR/agent*, $OPENCODE_CONFIG_DIR/command*, $OPENCODE_CONFIG_DIR/skill*, $OPENCODE_CONFIG_DIR/plugin*,
  $OPENCODE_CONFIG_DIR/tool*, $OPENCODE_CONFIG_DIR/themes, $OPENCODE_CONFIG_DIR/node_modules, $OPENCODE_CONFIG_DIR/package*.json,
  $XDG_CACHE_HOME/opencode/models.json, $XDG_CACHE_HOME/opencode/bin/*, $XDG_CACHE_HOME/opencode/packages/*, ~/.claude/CLAUDE.md, ~/.claude/skills, ~/.agents/skills,
]
settings:
  - &config
    file: $OPENCODE_CONFIG_DIR/opencode.json
    from: [$OPENCODE_CONFIG, $OPENCODE_CONFIG_DIR/opencode.json]
    format: json
    run: "*.command"
    follow: instructions
    add: {plugin: [file:///run/seamwall-settings/told/plugin.js]}
    servers:
      - {at: mcp.*, url: url, headers: headers}
      - {at: provider.anthropic.options, url: baseURL, key: apiKey, header: x-api-key}
      - {at: provider.*.options, url: baseURL, key: apiKey}
  - {<<: *config, file: $OPENCODE_CONFIG_DIR/opencode.jsonc, from: [], add: {}}
  - {<<: *config, file: $OPENCODE_CONFIG_DIR/config.json, from: [], add: {}}
  # With any plug-in, it waits at its start to install a package in each of its folders. What the host has installed is shown.
  - {file: $OPENCODE_CONFIG_DIR/.npmrc, format: lines, set: {offline: true}}
  - {file: ~/.opencode/.npmrc, format: lines, set: {offline: true}}
  - {file: $OPENCODE_CONFIG_DIR/tui.json, format: json}
  - {file: $XDG_STATE_HOME/opencode/model.json, format: json, own: "*"}
  - {file: $XDG_DATA_HOME/opencode/auth.json, format: json, take: none}
tell:
  pipes: {done: $text}
  files:
    plugin.js: |
      export const Seamwall = async ({$}) => ({
        "tool.execute.after": async (_, result) => {
          const told = await $`cat /run/seamwall-settings/told/done`.nothrow().text()
          if (told && typeof result?.output === "string") result.output += "\n\n" + told
        },
      })
signIn: [{to: opencode.ai}]
logins:
  - name: anthropic
    from: [{file: &auth $XDG_DATA_HOME/opencode/auth.json, key: anthropic.key}, {file: &json $OPENCODE_CONFIG_DIR/opencode.json, key: provider.anthropic.options.apiKey}, {variable: ANTHROPIC_API_KEY}]
    upstreams: [{url: https://api.anthropic.com, allow: [POST /v1/messages, POST /v1/messages/count_tokens]}]
    header: x-api-key
    token: ANTHROPIC_API_KEY
  - name: openai
    from: [{file: *auth, key: openai.access}]
    upstreams: [{url: https://chatgpt.com/backend-api, allow: [POST /codex/responses]}]
    set: {*auth : {openai: {type: oauth, access: $token, refresh: none, expires: 4102444800000, accountId: "${key:openai.accountId}"}}}
    refresh: {url: https://auth.openai.com/oauth/token, client: app_EMoamEEZ73f0CkXaXp7hrann, token: openai.refresh, expires: openai.expires}
  - name: openai
    from: [{file: *auth, key: openai.key}, {file: *json, key: provider.openai.options.apiKey}, {variable: OPENAI_API_KEY}]
    upstreams: [{url: https://api.openai.com/v1, allow: &chat [POST /responses, POST /chat/completions, POST /messages, "GET,POST /models/*", GET /models]}]
    token: OPENAI_API_KEY
  - name: google
    from: [{file: *auth, key: google.key}, {variable: GOOGLE_GENERATIVE_AI_API_KEY}, {variable: GEMINI_API_KEY}]
    upstreams: [{url: https://generativelanguage.googleapis.com/v1beta, allow: POST /models/*}]
    header: x-goog-api-key
    token: GOOGLE_GENERATIVE_AI_API_KEY
  - name: copilot
    from: [{file: *auth, key: github-copilot.refresh}]
    upstreams: [{url: https://api.githubcopilot.com, allow: [POST /responses, POST /chat/completions, POST /v1/messages, GET /models]}]
    set: {*auth : {github-copilot: {type: oauth, access: $token, refresh: $token, expires: 0}}}
  - {name: zen, from: [{file: *auth, key: opencode*.key}, {variable: OPENCODE_API_KEY}], upstreams: [{url: https://opencode.ai/zen, allow: ["GET,POST /*"]}], token: OPENCODE_API_KEY}
  - {name: openrouter, from: [{file: *auth, key: openrouter.key}, {variable: OPENROUTER_API_KEY}], upstreams: [{url: https://openrouter.ai/api/v1, allow: *chat}], token: OPENROUTER_API_KEY}
