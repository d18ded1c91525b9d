package runtimes

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// An engine is the start of a command line. It has an image and a network, both called "box".
type engine string

func (e engine) call(t *testing.T, format string, args ...any) h.Result {
	t.Helper()
	return sh(t, "/", string(e)+" "+fmt.Sprintf(format, args...))
}

func (e engine) prepare(t *testing.T, n int) {
	t.Helper()
	subnets := bed.EngineSubnets(n)
	sh(t, rootFS(t), "tar c . | "+string(e)+" import - box").Want(t, 0)
	e.call(t, "network create --ipv6 --subnet %s --subnet %s box", subnets[0], subnets[1]).Want(t, 0)
	t.Cleanup(func() { e.call(t, "ps -aq | xargs -r %s rm -f; %[1]s network rm box", e).Want(t, 0) })
}

func scriptFile(t *testing.T, script string) string {
	t.Helper()
	path := h.Folder(t) + "/script"
	h.Must(t, os.WriteFile(path, []byte(script), 0o644))
	return path
}

// newPodman has the hooks' files from deploy/, but for this instance.
func newPodman(t *testing.T) engine {
	t.Helper()
	dir := h.Folder(t)
	for _, name := range []string{"seamwall.json", "seamwall-credentials.json"} {
		hook, err := os.ReadFile("../../deploy/oci/" + name)
		ours := strings.NewReplacer("/usr/local/bin", h.Public, `"oci-hook"`, `"oci-hook", "--state-dir=`+h.Shared.State+`"`).Replace(string(hook))
		h.Must(t, err, os.MkdirAll(dir+"/hooks", 0o755), os.WriteFile(dir+"/hooks/"+name, []byte(ours), 0o644))
	}
	h.Must(t, os.WriteFile(dir+"/containers.conf", fmt.Appendf(nil, "[containers]\ndefault_ulimits = []\n[engine]\nhooks_dir = [%q]\n", dir+"/hooks"), 0o644))
	e := engine(fmt.Sprintf("env CONTAINERS_CONF=%s/containers.conf podman --root %[1]s/root --runroot %[1]s/run --tmpdir %[1]s/tmp "+
		"--network-config-dir %[1]s/networks --network-backend netavark --storage-driver vfs --runtime runc --cgroup-manager cgroupfs --events-backend none", dir))
	e.prepare(t, 0)
	return e
}

func underPodman(t *testing.T, id, work, script string) h.Result {
	parent := cgroupParent(t)
	return newPodman(t).call(t, "run --rm -i --cgroup-parent %s --network box --annotation seamwall.dev/policy=web --annotation seamwall.dev/task=%s -v %s:/work -w /work box sh -e <%s",
		parent, id, work, scriptFile(t, script))
}

func TestPodmanRestartsAContainerEnforced(t *testing.T) {
	onHost(t)
	podman, work, far := newPodman(t), workFolder(t), h.Watch(t)
	podman.call(t, "run -d --stop-timeout 0 --restart on-failure --cgroup-parent %s --network box --annotation seamwall.dev/policy=web -v %s:/work box sh -c '%s'", cgroupParent(t), work,
		"test -e /work/first || { : >/work/first; exit 1; }; probe try "+echoAtOther+" "+echoAtOK+" >/work/second").Want(t, 0)
	h.Eventually(t, func() error {
		printed, _ := os.ReadFile(work + "/second")
		return h.Unless(strings.Contains(string(printed), "reached "+echoAtOK), string(printed))
	})
	if far.SawTo(bed.V4.Other, 0) {
		t.Error("a refused packet arrived")
	}
}

func onHost(t *testing.T) {
	t.Helper()
	if inGuest {
		t.Skip("the engines are tested on the host")
	}
}

// newDocker has the wrapper as its default runtime, and looks for programs in some folders first.
func newDocker(t *testing.T, path ...string) engine {
	t.Helper()
	dir := h.Folder(t)
	config, err := json.Marshal(map[string]any{
		"data-root": dir + "/data", "exec-root": dir + "/run", "pidfile": dir + "/pid", "hosts": []string{"unix://" + dir + "/socket"},
		"iptables": false, "bridge": "none", "storage-driver": "vfs", "userland-proxy": false, "cgroup-parent": cgroupParent(t),
		"default-runtime": "seamwall",
		"runtimes":        map[string]any{"seamwall": map[string]any{"path": h.Public + "/seamwall", "runtimeArgs": []string{"oci-runtime", "--state-dir", h.Shared.State, "runc"}}},
	})
	h.Must(t, err, os.WriteFile(dir+"/daemon.json", config, 0o644))
	var log strings.Builder
	dockerd := exec.Command(dockerTree+"/usr/sbin/dockerd", "--config-file", dir+"/daemon.json")
	dockerd.Env, dockerd.Stderr, dockerd.WaitDelay = []string{"PATH=" + strings.Join(append(path, dockerTree+"/usr/bin:/usr/sbin:/usr/bin"), ":")}, &log, time.Second
	h.Must(t, dockerd.Start())
	t.Cleanup(func() {
		if _, _ = dockerd.Process.Signal(unix.SIGTERM), dockerd.Wait(); t.Failed() {
			t.Log(log.String()[max(0, log.Len()-2000):])
		}
		_ = unix.Unmount(dir+"/run/netns/default", unix.MNT_DETACH)
	})
	e := engine(dockerTree + "/usr/bin/docker -H unix://" + dir + "/socket")
	h.Eventually(t, func() error { return h.Unless(e.call(t, "version").Status == 0, "Docker does not answer") })
	e.prepare(t, 1)
	return e
}

func underDocker(t *testing.T, id, work, script string) h.Result {
	return newDocker(t).call(t, "run --rm -i --network box --label seamwall.dev/policy=web --label seamwall.dev/task=%s -v %s:/work -w /work box sh -e <%s",
		id, work, scriptFile(t, "grep 127.0.0.11 /etc/resolv.conf; "+script))
}

func TestDockerInDailyUse(t *testing.T) {
	onHost(t)
	docker, far := newDocker(t), h.Watch(t)
	whole := docker.call(t, "run -d --name kept --network box --annotation seamwall.dev/policy=web --stop-timeout 0 box sleep 600").Want(t, 0).Stdout[:64]
	id := whole[:12]
	wantEnforced := func() {
		t.Helper()
		docker.call(t, "exec kept probe try https://ok.test dns://secret.other.test %s", echoAtOther).Want(t, 0, "reached https", "refused dns", "refused tcp")
		if far.Saw("secret") || far.SawTo(bed.V4.Other, 0) {
			t.Error("something refused arrived")
		}
	}
	wantEnforced()
	h.Shared.Call(t, "tasks").Want(t, 0, id, "veth")
	h.Shared.Call(t, "quarantine", "--lift", whole).Want(t, 0, "task "+id)
	// Docker's usual set, less CAP_NET_RAW.
	docker.call(t, "exec kept grep CapBnd /proc/1/status /proc/self/status").Want(t, 0, "1/status:CapBnd:\t00000000a80405fb", "self/status:CapBnd:\t00000000a80405fb")

	docker.call(t, "exec kept sh -c 'echo nameserver %s >/etc/resolv.conf'", bed.V4.OtherResolver).Want(t, 0)
	docker.call(t, "restart kept").Want(t, 0)
	if wantEnforced(); strings.Contains(h.Shared.Call(t, "tasks", "-o", "json").Stdout, bed.V4.OtherResolver) {
		t.Error("the container chose its own resolver")
	}
	h.Shared.Kill(t)
	docker.call(t, "run --rm --network box --label seamwall.dev/policy=web box probe try %s", echoAtOther).Want(t, 125, "cannot be enforced")
	h.Shared.Call(t, "pause", "--task", id, "--for", "1m", "--reason", "the daemon is down").Want(t, 0)
	docker.call(t, "exec kept probe try dns://twin.test").Want(t, 0, "reached")
	h.Shared.Call(t, "resume").Want(t, 0)
	h.Shared.Start(t)
	wantEnforced()

	docker.call(t, "run -d --name db --network box --stop-timeout 0 box busybox nc -ll -p 7 -e busybox cat").Want(t, 0)
	docker.call(t, "exec kept probe try tcp://db:7").Want(t, 0, "refused")
	h.Shared.Call(t, "allow", "--task", id, "db:7").Want(t, 0) // the bed's addresses count as public
	docker.call(t, "exec kept probe try tcp://db:7").Want(t, 0, "reached")

	docker.call(t, "network disconnect box kept").Want(t, 0)
	docker.call(t, "network connect box kept").Want(t, 0)
	logOf(id).WantEvent(t, "gap late-link")
	wantEnforced()

	docker.call(t, "run --rm --network box --label seamwall.dev/polcy=web box sh").Want(t, 125, `did you mean "seamwall.dev/policy"?`)
	h.Shared.Kill(t)
	docker.call(t, "run --rm --network box box sh -c 'probe try %s; grep CapBnd /proc/1/status'", echoAtOther).Want(t, 0, "reached", "00000000a80425fb")
}
