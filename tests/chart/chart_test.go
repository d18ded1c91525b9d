//go:build cluster

package chart

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/policy"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/kube"
)

func (n *node) admission(t *testing.T) {
	for _, namespace := range []string{"strict", "kube-system"} {
		n.Apply(t, "/api/v1/namespaces/"+namespace, "Namespace", ", labels: {team: web, pod-security.kubernetes.io/enforce: restricted}}")
		n.Apply(t, "/api/v1/namespaces/"+namespace+"/serviceaccounts/default", "ServiceAccount", "}")
	}
	n.policy(t, "team", "selector: {namespaces: {matchLabels: {team: web}}, pods: {matchExpressions: [{key: app, operator: NotIn, values: [db]}]}}")
	n.policy(t, "agents", "selector: {pods: {matchLabels: {a: b}, matchExpressions: [{key: c, operator: In, values: [d]}, {key: e, operator: DoesNotExist}]}}")
	n.policy(t, "watching", "mode: audit, selector: {pods: {}}")
	n.policy(t, "named", "")
	const rest = `image: box, resources: {limits: {cpu: 1, memory: 1Gi}},
		securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`
	for _, c := range []struct{ namespace, metadata, init, want string }{
		{"strict", "", "", "seamwall-gate"},
		{"strict", "labels: {app: db}", "", ""},
		{"strict", named, "{name: own, " + rest + "}", "seamwall-gate own"},
		{"strict", named, "{name: own, " + rest + "}, {name: seamwall-gate, " + rest + "}", "seamwall-gate own"},
		{"default", "", "", ""},
		{"default", "annotations: {seamwall.dev/policy: web}", "", "seamwall-gate"},
		{"default", "ownerReferences: [{apiVersion: agents.x-k8s.io/v1beta1, kind: Sandbox, name: s, uid: u}]", "", "seamwall-gate"},
		{"default", "ownerReferences: [{apiVersion: other.test/v1, kind: Sandbox, name: s, uid: u}]", "", ""},
		{"default", "labels: {a: b, c: d}", "", "seamwall-gate"},
		{"default", "labels: {a: b, c: x}", "", ""},
		{"default", "labels: {a: b, c: d, e: f}", "", ""},
		{"kube-system", "", "", ""},
		{"kube-system", named, "", "seamwall-gate"},
	} {
		kube.Await(t, func() error {
			made, err := n.Call(http.MethodPost, "/api/v1/namespaces/"+c.namespace+"/pods?dryRun=All",
				fmt.Sprintf("{metadata: {name: p, %s}, spec: {automountServiceAccountToken: false, initContainers: [%s], containers: [{name: main, %s}]}}", c.metadata, c.init, rest))
			var containers []struct{ Name string }
			var names []string
			_ = json.Unmarshal([]byte(kube.Field(made, "spec", "initContainers")), &containers) // it may have none
			for _, container := range containers {
				names = append(names, container.Name)
			}
			return cmp.Or(err, h.Unless(strings.Join(names, " ") == c.want && kube.Field(made, "status", "qosClass") == "Guaranteed", fmt.Sprint(c, ": got ", names, kube.Field(made, "status"))))
		})
	}
}

// resources shows that the CRD loses nothing of a policy.
func (n *node) resources(t *testing.T) {
	files, _ := filepath.Glob("../../policies/examples/*")
	files = append(files, n.Write("all.yaml", `spec: {mode: audit, ttl: 1h, priority: -3, ingress: {from: []}, sockets: {mode: off, allow: [/run/a]},
		selector: {pods: {matchLabels: {a: b}}, nodes: {}, namespaces: {matchExpressions: {key: c, operator: NotIn, values: 7}}},
		handoff: {mode: scan, shared: off, uses: {exec: audit, script: off}}, egress: {deny: [b.test], resolvers: [198.51.100.53], rate: 1MB/s, budget: 1GB, proxies: [p.test:3128],
		allow: [{preset: github, to: ["*.a.test"], ports: [1, 2-3, any], protocol: tcp, private: true, verify: tls, depth: 1}]}}`))
	for _, file := range files {
		content, err := os.ReadFile(file)
		given, _, bad := policy.Parse(file, content)
		h.Must(t, err, bad)
		canonical, _ := json.Marshal(given[0])
		stored := n.Must(t, http.MethodPost, kube.Policies+"?fieldValidation=Strict&dryRun=All", string(canonical))
		back, _, err := policy.Parse(file, fmt.Appendf(nil, `{"metadata": {"name": %q}, "spec": %s}`, given[0].Metadata.Name, kube.Field(stored, "spec")))
		if h.Must(t, err); back[0].Digest() != given[0].Digest() {
			t.Errorf("%s came back as %s", canonical, stored)
		}
		if !strings.HasSuffix(file, "all.yaml") {
			n.Run(t, "kubectl", "apply", "--dry-run=server", "-f", file).Want(t, 0)
		}
	}
	n.Run(t, "kubectl", "apply", "-f", n.Write("typo.yaml", "{apiVersion: seamwall.dev/v1, kind: SandboxPolicy, metadata: {name: a}, spec: {egress: {denny: []}}}")).Want(t, 1, "denny")
	if _, err := n.Call(http.MethodPost, kube.Policies, "{apiVersion: seamwall.dev/v1, kind: SandboxPolicy, metadata: {name: a}, spec: {selector: {pod: {}}}}"); err == nil {
		t.Error("a misspelt selector was taken")
	}
}

func (n *node) values(t *testing.T) {
	render := func(args ...string) h.Result {
		return n.Run(t, "helm", append([]string{"template", "walls", chart}, args...)...)
	}
	const ungated = "--set=gate.enabled=false"
	n.Run(t, "helm", "lint", "--strict", chart, image, ungated).Want(t, 0)
	render(image).Want(t, 1, "the gate needs MutatingAdmissionPolicy")
	render(image, "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy").Want(t, 0, "walls-seamwall-gate")
	render(ungated).Want(t, 1, "set image.repository")
	render(image, ungated, "--set=metrics.prot=1").Want(t, 1, "prot")
	render(image, ungated, "--set=metrics.podMonitor.enabled=true,metrics.alerts.enabled=true,metrics.dashboards.enabled=true").
		Want(t, 0, "kind: PodMonitor", "alert: SeamwallHandoffRefused", "{{ $labels.instance }}", "seamwall-blocked-flows.json")
	values := n.Write("values.yaml", "{secrets: [pager], metrics: {dashboards: {enabled: true}}, config: {markQuota: 2000000, log: {maxSize: 1GiB}, sinks: [{type: stdout}]}}")
	n.Run(t, "helm", "upgrade", "seamwall", chart, image, "-n", "seamwall", "-f", values).Want(t, 0)
	config := kube.Field(n.Want(t, "/api/v1/namespaces/seamwall/configmaps/seamwall", "kube-system"), "data", "config.yaml")
	n.daemon.Call(t, "daemon", "--check", "--config", n.Write("rendered", config)).Want(t, 0, "1 sink")
}
