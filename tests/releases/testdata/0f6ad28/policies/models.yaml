# Downloads models, and sends little more than its requests and acknowledgements.
apiVersion: seamwall.dev/v1
kind: SandboxPolicy
metadata:
  name: models
spec:
  ttl: 2h
  egress:
    allow:
      - preset: huggingface@1
    budget: 20MiB
  ingress:
    from: []
