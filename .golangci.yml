version: "2"
run:
  build-tags: [guest, cluster]
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, intrange, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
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
