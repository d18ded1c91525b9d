package runtimes

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// A bundle has Seamwall's hook, and a veth of its own.
type bundle struct {
	specs.Spec
	id, dir string
	network *bed.Network
}

func newBundle(t *testing.T, id, work, script string) *bundle {
	t.Helper()
	b := &bundle{id: id, dir: h.Folder(t), network: h.NewVeth(t, false)}
	b.Spec = specs.Spec{
		Version: "1.0.2", Root: &specs.Root{Path: rootFS(t)}, Annotations: map[string]string{"seamwall.dev/policy": "web"},
		Process: &specs.Process{Cwd: "/work", Env: []string{"PATH=/bin"}, Args: []string{"sh", "-ec", script}, Capabilities: &specs.LinuxCapabilities{}},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/work", Type: "bind", Source: work, Options: []string{"rbind", "rw"}},
			{Destination: "/etc/resolv.conf", Type: "bind", Source: h.Bed.Dir + "/resolv.conf", Options: []string{"rbind", "ro"}},
		},
		Linux: &specs.Linux{
			CgroupsPath: cgroupParent(t) + "/" + id,
			Namespaces:  []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.NetworkNamespace, Path: b.network.Path()}},
		},
		Hooks: &specs.Hooks{CreateRuntime: []specs.Hook{{Path: h.Public + "/seamwall", Args: []string{"seamwall", "oci-hook", "--state-dir", h.Shared.State}}}},
	}
	return b
}

func (b *bundle) run(t *testing.T, runtime string) h.Result {
	t.Helper()
	config, err := json.Marshal(b.Spec)
	h.Must(t, err, os.WriteFile(b.dir+"/config.json", config, 0o644))
	return sh(t, b.dir, runtime+" --root $PWD/state run "+b.id)
}

func (b *bundle) shareHostNetwork() { b.Linux.Namespaces = b.Linux.Namespaces[:2] }

func underRunc(t *testing.T, id, work, script string) h.Result {
	return newBundle(t, id, work, script).run(t, "runc")
}

func underGVisor(t *testing.T, id, work, script string) h.Result {
	return newBundle(t, id, work, script).run(t, gVisorTree+"/usr/bin/runsc --platform=systrap --network=sandbox")
}

var echoAtOK, echoAtOther = "tcp://" + bed.At(bed.V4.OK, 7), "tcp://" + bed.At(bed.V4.Other, 7)

func TestContainerIsEnforcedFromItsFirstInstruction(t *testing.T) {
	// With one name, cgroup path and link throughout, as when an engine restarts it.
	b, far := newBundle(t, newID(), workFolder(t), ""), h.Watch(t)
	for i := range h.Size(2, 20, 200) {
		f := bed.Families[i%2]
		b.Process.Args = []string{"probe", "connect", bed.At(f.OK, 7)}
		b.run(t, "runc").Want(t, 0)
		b.Process.Args = []string{"probe", "connect", bed.At(f.Other, 7)}
		if b.run(t, "runc").Want(t, 1, "not permitted"); far.SawTo(f.Other, 0) {
			t.Fatal("a refused packet arrived")
		}
	}
	// Its link is released in time, even across a crash, so that a container with no policy can have it.
	h.Eventually(t, func() error {
		return h.Unless(!strings.Contains(h.Shared.Call(t, "tasks").Stdout, b.id), "it has not ended")
	})
	h.Shared.Kill(t)
	h.Shared.Start(t)
	delete(b.Annotations, "seamwall.dev/policy")
	b.Process.Args = []string{"probe", "try", echoAtOther}
	h.Eventually(t, func() error {
		links := sh(t, b.dir, "ip link show "+b.network.Link).Stdout
		return h.Unless(!strings.Contains(links, "altname"), links)
	})
	b.run(t, "runc").Want(t, 0, "reached")
}

func TestContainerThatCannotBeEnforcedDoesNotStart(t *testing.T) {
	for want, change := range map[string]func(*bundle){
		`did you mean \"web\"?`:                 func(b *bundle) { b.Annotations["seamwall.dev/policy"] = "wep" },
		`did you mean \"seamwall.dev/policy\"?`: func(b *bundle) { b.Annotations = map[string]string{"seamwall.dev/polcy": "web"} },
		"needs the name of a policy":            func(b *bundle) { b.Annotations["seamwall.dev/policy"] = "" },
		"no policy named":                       func(b *bundle) { b.Annotations["seamwall.dev/policy"] = h.PolicyFile(t, "{}") },
		"cannot name a task":                    func(b *bundle) { b.Annotations["seamwall.dev/task"] = "a b" },
		"with CAP_NET_RAW":                      func(b *bundle) { b.shareHostNetwork(); b.Process.Capabilities.Bounding = []string{"CAP_NET_RAW"} },
		"is already running":                    func(b *bundle) { b.Annotations["seamwall.dev/task"] = h.Shared.Task(t, "").ID },
	} {
		work := workFolder(t)
		b := newBundle(t, newID(), work, ": >started")
		change(b)
		result := b.run(t, "runc")
		if _, err := os.Stat(work + "/started"); err == nil || !strings.Contains(result.Stderr, want) {
			t.Errorf("want %s, got %s", want, result)
		}
	}
}

func TestOtherContainersNeedNoDaemon(t *testing.T) {
	b := newBundle(t, newID(), workFolder(t), "probe try "+echoAtOther)
	h.Shared.Kill(t)
	b.run(t, "runc").Want(t, 1, "cannot be enforced", "daemon")
	for _, b.Annotations = range []map[string]string{nil, {"example.test/owner": "ci"}} {
		b.run(t, "runc").Want(t, 0, "reached")
	}
}

func TestContainerOnTheHostsNetwork(t *testing.T) {
	b := newBundle(t, newID(), workFolder(t), "probe try https://ok.test https://twin.test@ok.test "+echoAtOther)
	b.shareHostNetwork()
	b.run(t, "runc").Want(t, 0, "reached https://ok.test", "refused https://twin", "refused "+echoAtOther)
}

func TestContainerCannotChooseItsResolver(t *testing.T) {
	for name, change := range map[string]func(*testing.T, *bundle){
		"in a file that it can write": func(t *testing.T, b *bundle) {
			b.Mounts[3].Source, b.Mounts[3].Options = b.dir+"/resolv.conf", []string{"rbind", "rw"}
			h.Must(t, os.WriteFile(b.Mounts[3].Source, []byte("nameserver "+bed.V4.OtherResolver), 0o644))
		},
		"by listening on its loopback": func(t *testing.T, b *bundle) {
			h.Must(t, h.Bed.SetResolvConf("nameserver 127.0.0.53"), b.network.Do(func() error {
				listeners, err := h.Bed.DNS.Listen("127.0.0.53:53")
				t.Cleanup(func() { _, _, _ = listeners[0].Close(), listeners[1].Close(), h.Bed.SetResolvConf(bed.ResolvConf) })
				return err
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, far := newBundle(t, newID(), workFolder(t), "RES_OPTIONS='timeout:1 attempts:1' probe try https://ok.test "+echoAtOK), h.Watch(t)
			change(t, b)
			if result := b.run(t, "runc").Want(t, 0, "reached "+echoAtOK); strings.Contains(result.Stdout, "reached https") || far.SawTo(bed.V4.OK, 443) {
				t.Errorf("its answer counted: %s", result)
			}
		})
	}
}
