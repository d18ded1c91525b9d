metadata: {name: full, labels: {a: b}, annotations: {c: d}}
spec:
  ttl: 1h
  priority: 3
  selector: {pods: {matchLabels: {a: b}}, namespaces: {matchExpressions: [{key: c, operator: Exists}]}}
  egress:
    allow: [ok.test, {preset: github@1}, {to: ["*.a.test", "b.test:22"], ports: [80, 8000-8100], private: true, verify: http, depth: 1}, {to: "2001:db8:9::/48", protocol: udp}]
    deny: [x.a.test]
    proxies: ["proxy.test:3128"]
    rate: 10MiB/s
    budget: 1GB
  ingress: {from: [192.0.2.0/24]}
  handoff: {uses: {script: audit}, shared: "off"}
  sockets: {allow: ["@abstract"]}
  credentials: [{name: model, upstream: api2.ok.test, header: x-api-key, secret: {file: /tmp/seamwall-bed-1152598333/secrets3/model}, env: {url: API_URL, token: API_KEY}, allow: ["GET /v1/*"]}]
