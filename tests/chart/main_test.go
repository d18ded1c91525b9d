//go:build cluster

// Package chart tests the chart and the daemon against a real API server. NRI's own
// library stands in for containerd, and the test for the kubelet. `make test-chart` runs it.
package chart

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	nri "github.com/containerd/nri/pkg/adaptation"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/kube"
)

func TestMain(m *testing.M) { h.Main(m) }

const chart, image = "../../deploy/helm/seamwall", "--set=image.repository=images.test/seamwall,image.tag=1"

var (
	echoAtOK    = "tcp://" + bed.V4.OK + ":7"
	echoAtOther = "tcp://" + bed.V4.Other + ":7"
	allowsOK    = `egress: {allow: [{to: [ok.test, "` + bed.V4.OK + `"], ports: [7]}]}`
	allowsOther = `egress: {allow: [{to: ["` + bed.V4.Other + `:7"]}]}`
)

// A node has the chart installed, and its daemon runs under the chart's account.
type node struct {
	*kube.Plane
	daemon  *h.Daemon
	runtime *nri.Adaptation

	mu   sync.Mutex
	pods map[string]*pod
}

func newNode(t *testing.T) *node {
	n := &node{Plane: kube.New(t), pods: map[string]*pod{}}
	n.Run(t, "helm", "install", "seamwall", chart, image, "-n", "seamwall", "--create-namespace").Want(t, 0)
	n.Apply(t, "/api/v1/nodes/n1", "Node", ", labels: {pool: a}}")
	n.Apply(t, "/api/v1/namespaces/default/serviceaccounts/default", "ServiceAccount", "}")
	token := kube.Field(n.Must(t, http.MethodPost, "/api/v1/namespaces/seamwall/serviceaccounts/seamwall/token", "{spec: {}}"), "status", "token")
	var err error
	n.runtime, err = nri.New("test", "1", n.list, func(context.Context, []*nri.ContainerUpdate) ([]*nri.ContainerUpdate, error) { return nil, nil },
		nri.WithSocketPath(n.Dir+"/nri.sock"), nri.WithPluginPath(n.Dir+"/none"), nri.WithPluginConfigPath(n.Dir+"/none"))
	h.Must(t, err, n.runtime.Start())
	t.Cleanup(n.runtime.Stop)
	n.daemon = h.NewDaemon(t, "--config", n.Write("config.yaml", fmt.Sprintf(
		"{node: n1, labels: [tenant], kubernetes: {kubeconfig: %s, nriSocket: nri.sock, secrets: [{file: model, hosts: [bound.test], namespaces: [agents]}]}}", n.WriteKubeconfig("seamwall.yaml", token))))
	n.start(t)
	return n
}

func (n *node) start(t *testing.T) {
	t.Helper()
	n.daemon.Start(t)
	kube.Await(t, func() error {
		status, err := n.daemon.Status(t.Context())
		h.Must(t, err)
		for _, check := range status.Checks {
			if check.Fault != "" {
				return fmt.Errorf("%s: %s", check.Name, check.Fault)
			}
		}
		return nil
	})
	n.runtime.BlockPluginSync().Unblock()
}

func (n *node) list(ctx context.Context, give nri.SyncCB) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	var pods []*nri.PodSandbox
	var containers []*nri.Container
	for _, p := range slices.Collect(maps.Values(n.pods)) {
		pods, containers = append(pods, p.seen), append(containers, p.containers...)
	}
	_, err := give(ctx, pods, containers)
	return err
}

type pod struct {
	h.Sandbox
	node       *node
	path       string
	seen       *nri.PodSandbox
	containers []*nri.Container
	first      *exec.Cmd
}

// create makes a pod in the API, and its cgroup and network.
func (n *node) create(t *testing.T, name, metadata, spec string) *pod {
	t.Helper()
	made := n.Must(t, http.MethodPost, kube.Pods, fmt.Sprintf("{metadata: {name: %s, %s}, spec: {nodeName: n1, containers: [{name: main, image: box}], %s}}", name, metadata, spec))
	uid := kube.Field(made, "metadata", "uid")
	p := &pod{node: n, path: kube.Pods + name, seen: &nri.PodSandbox{Uid: uid, Name: name, Annotations: map[string]string{"kubernetes.io/config.source": "api"}}}
	p.Cgroup = h.NewCgroup(t) + "/pod" + uid + "/container"
	if h.Must(t, os.MkdirAll(p.Cgroup, 0o755)); !strings.Contains(spec, "hostNetwork") {
		p.Network = h.NewVeth(t, false)
	}
	t.Cleanup(func() {
		p.stop(t)
		n.Must(t, http.MethodDelete, p.path+"?gracePeriodSeconds=0", "")
	})
	return p
}

// run starts its sandbox and its container, and returns the runtime's error.
func (p *pod) run(t *testing.T) error {
	t.Helper()
	p.first = exec.Command("sleep", "600")
	h.Must(t, p.Start(p.first))
	p.seen.Pid, p.seen.Id = uint32(p.first.Process.Pid), fmt.Sprint("sandbox", p.first.Process.Pid)
	main := &nri.Container{Id: "main-" + p.seen.Id, PodSandboxId: p.seen.Id, Name: "main"}
	err := p.node.runtime.RunPodSandbox(t.Context(), &nri.RunPodSandboxRequest{Pod: p.seen})
	for try := 0; err == nil || try > 0 && try < 20 && strings.Contains(err.Error(), " yet"); try++ {
		if _, err = p.node.runtime.CreateContainer(t.Context(), &nri.CreateContainerRequest{Pod: p.seen, Container: main}); err == nil {
			p.node.mu.Lock()
			defer p.node.mu.Unlock()
			p.node.pods[p.path], p.containers = p, []*nri.Container{main}
			return nil
		}
	}
	p.stop(t)
	return err
}

func (p *pod) stop(t *testing.T) {
	p.node.mu.Lock()
	delete(p.node.pods, p.path)
	p.node.mu.Unlock()
	if p.first != nil {
		_, _ = p.first.Process.Kill(), p.first.Wait()
		h.Must(t, p.node.runtime.StopPodSandbox(context.Background(), &nri.StopPodSandboxRequest{Pod: p.seen}))
	}
}

func (n *node) run(t *testing.T, name, metadata string) *pod {
	t.Helper()
	p := n.create(t, name, metadata, "")
	h.Must(t, p.run(t))
	return p
}

func (p *pod) try(t *testing.T, urls ...string) h.Result {
	t.Helper()
	return p.Finish(t, exec.Command(h.Public+"/probe", append([]string{"try"}, urls...)...))
}

// reaches waits until the pod reaches the two echoes, or not, as is said.
func (p *pod) reaches(t *testing.T, ok, other bool) {
	t.Helper()
	kube.Await(t, func() error {
		got := p.try(t, echoAtOK, echoAtOther).Stdout
		return h.Unless(strings.Contains(got, "reached "+echoAtOK) == ok && strings.Contains(got, "reached "+echoAtOther) == other, got)
	})
}

func (p *pod) relabel(t *testing.T, labels string) {
	t.Helper()
	p.node.Must(t, http.MethodPatch, p.path, "{metadata: {labels: {"+labels+"}}}")
}

func TestNode(t *testing.T) {
	n := newNode(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"Choice", n.choice}, {"Baseline", n.baseline}, {"Binding", n.binding}, {"InvalidUpdate", n.invalidUpdate}, {"Failure", n.failure}, {"Late", n.late}, {"Claim", n.claim}, {"TTL", n.ttl},
		{"Quiet", n.quiet}, {"Pause", n.pause}, {"Gate", n.gate}, {"Admission", n.admission}, {"Resources", n.resources}, {"Values", n.values},
	} {
		t.Run(step.name, step.run)
		n.Must(t, http.MethodDelete, strings.TrimSuffix(kube.Policies, "/"), "")
	}
}
