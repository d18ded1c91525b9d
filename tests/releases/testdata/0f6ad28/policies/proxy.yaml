# Behind a company's proxy. What is asked of it is judged by the rules.
apiVersion: seamwall.dev/v1
kind: SandboxPolicy
metadata:
  name: proxy
spec:
  egress:
    proxies: ["proxy.corp.example:3128"]
    allow:
      - preset: openai@1
      - to: [mirror.corp.example]
        private: true
