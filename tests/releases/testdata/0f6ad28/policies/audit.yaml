# Refuses nothing, and logs everything that an empty allowlist would refuse.
apiVersion: seamwall.dev/v1
kind: SandboxPolicy
metadata:
  name: audit
spec:
  mode: audit
