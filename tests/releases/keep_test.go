package releases

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

var keep = flag.String("keep", "", "add what this build stores to testdata, under this name")

const full = `metadata: {name: full, labels: {a: b}, annotations: {c: d}}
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
  credentials: [%s]
`

func TestKeep(t *testing.T) {
	if *keep == "" {
		t.Skip("this needs -keep")
	}
	dir, err := filepath.Abs("testdata/" + *keep)
	sh := func(script string, args ...string) {
		h.Finish(t, exec.Command("sh", append([]string{"-ec", script, dir}, args...)...)).Want(t, 0)
	}
	sh(`mkdir -p testdata; mkdir "$0" "$0/state" "$0/policies"; cp ../../policies/examples/*.yaml "$0/policies"`)
	h.Must(t, err, os.WriteFile(dir+"/policies/full.yaml", fmt.Appendf(nil, full, h.NewUpstream(t).Credential("GET /v1/*")), 0o644))
	h.Must(t, os.WriteFile(dir+"/digests", []byte(digests(t, dir+"/policies")), 0o644))

	work, config := h.Folder(t), h.Folder(t)+"/config.yaml"
	h.Must(t, os.WriteFile(config, []byte("sinks: [{type: stdout}]"), 0o600))
	daemon := h.NewDaemon(t, "--node", "fixture", "--policy-dir", dir+"/policies", "--config", config).Start(t)
	run := daemon.Command("run", "--task", "ended", "--policy", "full", "--ro", h.Public, "--", "sh", "-c",
		"probe try https://ok.test https://other.test; "+h.UseCredential+"; git init -q; git config core.fsmonitor x; echo x >.envrc")
	run.Dir = work
	h.Finish(t, run).Want(t, 0, h.CredentialHolds)
	for _, args := range [][]string{
		{"approve", work + "/.envrc"},
		append([]string{"attach", "--task", "live", "--policy", "full", "--label", "team=web", "--writable", work, "--resolver", "203.0.113.54"}, h.NewSandbox(t, h.AtBoth).Flags()...),
		{"allow", "--task", "live", "twin.test", "--for", "1h"}, {"pause", "--task", "live", "--for", "1m", "--reason", "a fixture"},
		{"report", "live"}, {"log", "export", "--task", "ended", "--out", dir + "/bundle.zip"},
	} {
		daemon.Call(t, args...).Want(t, 0)
	}
	daemon.Stop(t)
	sh(`cd "$1"; cp -r store.db events revisions log.head log.key "$0/state"; gzip -n "$0/state/store.db"; chmod -R a+rX "$0"`, daemon.State)
}
