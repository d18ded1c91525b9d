# Gemini CLI. Tested with 0.72.
places: {GEMINI_CLI_HOME: "~"}
variables: [GEMINI_*, GOOGLE_CLOUD_*, GOOGLE_GE*, "!GEMINI_CLI_IDE_*"]
show: [
  $GEMINI_CLI_HOME/.gemini/commands, $GEMINI_CLI_HOME/.gemini/skills, $GEMINI_CLI_HOME/.gemini/agents,
  $GEMINI_CLI_HOME/.gemini/policies, $GEMINI_CLI_HOME/.gemini/extensions, $GEMINI_CLI_HOME/.gemini/hooks, ~/.agents/skills,
]
settings:
  - {file: $GEMINI_CLI_HOME/.gemini/GEMINI.md, format: markdown}
  - file: $GEMINI_CLI_HOME/.gemini/settings.json
    format: json
    run: ["*.command", mcpServers.*.args]
    set: {privacy.usageStatisticsEnabled: false, general.enableAutoUpdate: false, general.enableAutoUpdateNotification: false}
    add: {hooks.AfterTool: [{hooks: [{name: seamwall, type: command, command: cat /run/seamwall-settings/told/done, timeout: 5000}]}]}
    servers: [{at: mcpServers.*, url: [httpUrl, url], headers: headers}]
  - {file: $GEMINI_CLI_HOME/.gemini/trustedFolders.json, format: json, own: "*"}
  - {file: $GEMINI_CLI_HOME/.gemini/google_accounts.json, format: json, own: old}
  - {file: $GEMINI_CLI_HOME/.gemini/.env, format: lines}
tell:
  pipes: {done: '{"hookSpecificOutput": {"hookEventName": "AfterTool", "additionalContext": $json}}'}
signIn: [{to: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com]}]
logins:
  - name: google
    when: {file: $GEMINI_CLI_HOME/.gemini/settings.json, key: security.auth.selectedType, is: oauth-personal}
    <<: &account
      from: [{file: $GEMINI_CLI_HOME/.gemini/oauth_creds.json, key: access_token}]
      upstreams:
        - {url: https://cloudcode-pa.googleapis.com, allow: ["GET,POST /v1internal:*", GET /v1internal/*]}
        - {url: https://www.googleapis.com, allow: GET /oauth2/v2/userinfo}
      token: GOOGLE_CLOUD_ACCESS_TOKEN
      env: {GOOGLE_GENAI_USE_GCA: "true"}
      refresh:
        url: https://oauth2.googleapis.com/token
        clientIn: {files: "*.js", id: 'OAUTH_CLIENT_ID = "([^"]+)"', secret: 'OAUTH_CLIENT_SECRET = "([^"]+)"'}
        token: refresh_token
        expires: expiry_date
        id: id_token
  - name: google
    from:
      - {variable: GEMINI_API_KEY}
      - {file: $GEMINI_CLI_HOME/.gemini/.env, format: lines, key: GEMINI_API_KEY}
      - {file: ~/.env, format: lines, key: GEMINI_API_KEY}
    base: [{variable: GOOGLE_GEMINI_BASE_URL}]
    upstreams: [{url: https://generativelanguage.googleapis.com, allow: ["GET,POST /v1beta/models/*", "GET,POST /v1/models/*", GET /v1beta/models]}]
    header: x-goog-api-key
    token: GEMINI_API_KEY
    set: {$GEMINI_CLI_HOME/.gemini/settings.json: {security.auth.selectedType: gemini-api-key}}
  - {<<: *account, name: google}
