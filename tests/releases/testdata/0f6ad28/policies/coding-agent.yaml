# An agent that works on one repository. Add your registries with seamwall policy init.
apiVersion: seamwall.dev/v1
kind: SandboxPolicy
metadata:
  name: coding-agent
spec:
  ttl: 8h
  egress:
    allow:
      - preset: anthropic@1
      - preset: github@1
    # Both accept uploads to any account, so bound what can leave.
    budget: 500MiB
  ingress:
    from: [127.0.0.1/32, "::1/128"]
