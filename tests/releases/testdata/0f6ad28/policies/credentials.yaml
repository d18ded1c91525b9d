# An agent that uses a model and fetches one repository, and has neither key.
apiVersion: seamwall.dev/v1
kind: SandboxPolicy
metadata:
  name: keyless
spec:
  ttl: 8h
  credentials:
    - name: model
      upstream: https://api.anthropic.com
      header: x-api-key
      secret: {file: /etc/seamwall/secrets/model}
      env: {url: ANTHROPIC_BASE_URL, token: ANTHROPIC_API_KEY}
      allow: ["POST /v1/messages", "POST /v1/messages/count_tokens"]
    - name: git
      upstream: https://github.com/example/project.git
      username: x-access-token
      secret: {file: /etc/seamwall/secrets/git}
      env: {url: GIT_URL, token: GIT_TOKEN}
      allow: ["GET /example/project.git/info/refs", "POST /example/project.git/git-upload-pack"]
