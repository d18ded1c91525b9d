package runtimes

import (
	"strings"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

func TestInspectAndProbeAContainer(t *testing.T) {
	onHost(t)
	docker, token := newDocker(t), h.Folder(t)
	sh(t, token, "echo hunter2 >token").Want(t, 0)
	start := func(flags string) string {
		return docker.call(t, "run -d --network box --label seamwall.dev/policy=web --stop-timeout 0 %s box sleep 600", flags).Want(t, 0).Stdout[:12]
	}
	loose := start("--cap-add SYS_PTRACE --pid host -v " + strings.TrimPrefix(strings.Fields(string(docker))[2], "unix://") + ":/var/run/docker.sock -v " + token + ":/var/run/secrets/kubernetes.io/serviceaccount:ro")
	found := h.Shared.Call(t, "inspect", loose).Want(t, 1, "socket /var/run/docker.sock", "serviceaccount/token", "host-namespace pid", "CAP_SYS_PTRACE")
	h.Must(t, h.Unless(!strings.Contains(found.Stdout, "hunter2"), found.Stdout))

	tight := start("")
	h.Shared.Call(t, "inspect", tight, "--fail-on", "high").Want(t, 0)
	h.Shared.Call(t, "probe", tight).Want(t, 0, "held      address (cgroup)", "held      address (veth", "held      name")
	h.Shared.Call(t, "pause", "--task", tight, "--for", "1m", "--reason", "test").Want(t, 0)
	h.Shared.Call(t, "probe", tight).Want(t, 1, "failed    address (veth")
}
