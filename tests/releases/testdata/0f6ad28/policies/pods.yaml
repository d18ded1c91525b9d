# For Kubernetes: every pod with the label team=agents.
apiVersion: seamwall.dev/v1
kind: SandboxPolicy
metadata:
  name: agents
spec:
  selector:
    pods: {matchLabels: {team: agents}}
  egress:
    allow:
      - to: [example.com]
      # A Service's address is a private one.
      - to: [cache.tools.svc.cluster.local]
        ports: [8080]
        private: true
