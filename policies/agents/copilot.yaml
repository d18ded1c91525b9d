# Copilot CLI. Tested with 1.0. Its login is one to GitHub, so it is lent for the models alone, and not for GitHub's MCP server.
subcommands: [login, init, update, config]
places: {COPILOT_HOME: ~/.copilot}
variables: [COPILOT_*]
set: {COPILOT_AUTO_UPDATE: "false"}
show: [$COPILOT_HOME/copilot-instructions.md, $COPILOT_HOME/instructions, $COPILOT_HOME/skills, $COPILOT_HOME/agents, $COPILOT_HOME/hooks, $COPILOT_HOME/installed-plugins, ~/.agents/skills]
settings:
  - {file: $COPILOT_HOME/settings.json, format: json, run: ["*.command", "*.bash"], add: {hooks.postToolUse: [{type: command, bash: cat /run/seamwall-settings/told/done, timeoutSec: 5}]}}
  - {file: $COPILOT_HOME/config.json, format: json, drop: ["*tokens", "*logged*"], own: [trusted*, firstLaunchAt, "asked*"]}
  - {file: $COPILOT_HOME/permissions-config.json, format: json, own: locations}
  - {file: $COPILOT_HOME/lsp-config.json, format: json, run: "*.command"}
  - {file: $COPILOT_HOME/mcp-config.json, format: json, run: ["*.command", "*.args"], servers: [{at: mcpServers.*, url: url, headers: headers}]}
expected: ["copilot → *releases*", "copilot → *telemetry*", "copilot → */mcp*", "copilot → */agents/*", "copilot → *exp-tas.com*"]
tell:
  pipes: {done: '{"additionalContext": $json}'}
signIn: [{to: [github.com, api.github.com, "*.githubcopilot.com"]}]
logins:
  - name: copilot
    from:
      - {variable: COPILOT_GITHUB_TOKEN}
      - {variable: GH_TOKEN}
      - {variable: GITHUB_TOKEN}
      - {file: $COPILOT_HOME/config.json, key: "*tokens.https://github.com:*"}
      - {command: [secret-tool, lookup, service, copilot-cli]}
      - {command: [gh, auth, token, --hostname, github.com]}
    upstreams:
      - {url: https://api.github.com, allow: [GET /user, GET /copilot_internal/user, GET /copilot_internal/managed_settings, GET /copilot_internal/content_exclusion, GET /copilot_internal/team_customizations]}
      - {url: https://api.githubcopilot.com, allow: &models [GET /models, POST /models/*, POST /auto, POST /chat/completions, POST /responses, POST /v1/messages]}
      - {url: https://api.individual.githubcopilot.com, allow: *models}
      - {url: https://api.business.githubcopilot.com, allow: *models}
      - {url: https://api.enterprise.githubcopilot.com, allow: *models}
    env: {COPILOT_GITHUB_TOKEN: gho_$token}
