# An agent that installs packages and pushes its own branches, and has none of your keys:
#   seamwall run --policy lent.yaml --secret model=ANTHROPIC_API_KEY --lend git -- COMMAND
apiVersion: seamwall.dev/v1
kind: SandboxPolicy
metadata:
  name: lent
spec:
  ttl: 8h
  egress:
    allow:
      - to: [packages.example.com]
        requests: ["GET /*"]
  credentials:
    - name: model
      upstream: https://api.anthropic.com
      header: x-api-key
      env: {token: ANTHROPIC_API_KEY}
      allow: ["POST /v1/messages", "POST /v1/messages/count_tokens"]
    - name: forge
      upstream: https://git.example.com
      env: {token: FORGE_TOKEN}
      allow: ["GET,POST /acme/shop.git/*"]
      git: {push: ["refs/heads/agent/*"]}
