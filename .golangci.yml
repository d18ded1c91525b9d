version: "2"
run:
  build-tags: [guest, cluster, agents]
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, intrange, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    # Imports run one way: source, task, guards, kernel; and event, log, sinks.
    depguard:
      rules:
        bpf:
          files: ["**/pkg/**", "!**/pkg/internal/kernel/**"]
          deny: [{pkg: github.com/cilium/ebpf, desc: only package kernel touches BPF}]
        sources:
          files: ["**/pkg/internal/source/**"]
          deny:
            - {pkg: github.com/seamwall/seamwall/pkg/internal/kernel, desc: a source asks for tasks}
            - {pkg: github.com/seamwall/seamwall/pkg/internal/egress$, desc: a source asks for tasks}
        guards:
          files: ["**/pkg/internal/{egress,handoff,kernel}/**"]
          deny:
            - {pkg: github.com/seamwall/seamwall/pkg/internal/source, desc: a guard does not know where tasks come from}
            - {pkg: github.com/seamwall/seamwall/pkg/internal/events/eventlog, desc: a guard only emits events}
        statuses:
          files: ["**/pkg/internal/{task,handoff,store,kernel,assure}/**"]
          deny: [{pkg: net/http, desc: "only daemon/api knows HTTP statuses; return a fault.Kind"}]
        readers:
          files: ["**/pkg/internal/{events,authoring,store}/**", "**/pkg/{policy,event,client}/**"]
          deny:
            - {pkg: github.com/seamwall/seamwall/pkg/internal/kernel, desc: this knows only events and policies}
            - {pkg: github.com/seamwall/seamwall/pkg/internal/task, desc: this knows only events and policies}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    gocritic:
      disabled-checks: [appendAssign]
  exclusions:
    rules:
      # A deferred close or removal is of something that was only read, or is scratch.
      - linters: [errcheck]
        source: '^\s*defer [\w.]+\.(Close|Remove|RemoveAll)\('
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/seamwall/seamwall]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
