# A build that fetches packages and source, and talks to one database.
apiVersion: seamwall.dev/v1
kind: SandboxPolicy
metadata:
  name: build
spec:
  ttl: 1h
  egress:
    allow:
      - preset: github@1
      - to: [packages.example.com, "*.cdn.example.com"]
      - to: [db.corp.example]
        ports: [5432]
        private: true
    deny:
      - to: [uploads.cdn.example.com]
    budget: 200MiB
