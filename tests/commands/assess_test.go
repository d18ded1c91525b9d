package commands

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// doorsOf returns a line for each finding: its severity, check and subject.
func doorsOf(t *testing.T, id string) (doors string) {
	t.Helper()
	result := h.Shared.Call(t, "inspect", id, "-o", "json")
	for line := range strings.Lines(result.Stdout) {
		var f event.Finding
		h.Must(t, json.Unmarshal([]byte(line), &f), h.Unless(f.Fix != "" && !strings.Contains(line, "hunter2"), line))
		doors += fmt.Sprintln(f.Severity, f.Check, f.Subject)
	}
	result.Want(t, min(len(doors), 1))
	return doors
}

func wantDoors(t *testing.T, doors string, present, absent []string) {
	t.Helper()
	for want, lines := range map[bool][]string{true: present, false: absent} {
		for _, line := range lines {
			if strings.Contains(doors, line) != want {
				t.Errorf("%q should be %v in\n%s", line, want, doors)
			}
		}
	}
}

func TestInspectFindsTheDoorsOfARun(t *testing.T) {
	work, outside := h.Folder(t), h.Folder(t)
	setup := exec.Command("sh", "-ec", `git init -q; mkdir .kube .aws locked linked; echo hunter2 | tee .kube/config locked/kubeconfig "$0/kubeconfig" "$(printf 'a\033[2J.kubeconfig')"
		mkfifo .aws/credentials; ln -s "$0/kubeconfig" linked/kubeconfig; ln -s "$0" elsewhere; chown -Rh 65534 .; chown -R 0 locked; chmod 700 locked`, outside)
	setup.Dir = work
	h.Finish(t, setup).Want(t, 0)
	engine, err := net.Listen("unix", work+"/docker.sock")
	h.Must(t, err, os.Chmod(work+"/docker.sock", 0o666))
	defer engine.Close()

	loose := h.Shared.Task(t, "{egress: {allow: ['*', {preset: github}]}, sockets: {mode: off}, handoff: {mode: off}}",
		"--workspace", work, "--env", "AWS_SECRET_ACCESS_KEY=hunter2", "--env", "DB=postgres://me:hunter2@db.test/")
	other := h.Shared.Task(t, "", "--workspace", work)
	wantDoors(t, doorsOf(t, loose.ID), []string{
		"critical socket " + work + "/docker.sock", "high credential " + work + "/.kube/config", "high credential $AWS_SECRET_ACCESS_KEY", "medium credential $DB",
		"high writable-mount " + work, "medium shared-folder " + work, "high wide-rule *", "medium upload-host", "medium guard-off handoff", "low no-ttl",
	}, []string{"locked", "linked", "elsewhere", "credentials", "capability", "host-namespace pid", "host-namespace mount"})
	shown := h.Shared.Call(t, "inspect", loose.ID).Want(t, 1, "task "+other.ID, ".git/hooks", `a\x1b[2J`)
	if !strings.HasPrefix(shown.Stdout, "critical") {
		t.Error(shown)
	}
	loose.End()
	if page := h.Shared.Call(t, "report", loose.ID).Want(t, 0, "Control of the node", "docker.sock", "AWS_SECRET_ACCESS_KEY"); strings.Contains(page.Stdout, "hunter2") {
		t.Error("the report has a secret")
	}
	h.Shared.Call(t, "inspect", loose.ID).Want(t, 3, "no task named")

	// What a kernel lacks is all that a tight task has.
	tight := h.Shared.Task(t, "{ttl: 1h, ingress: {from: []}}")
	for line := range strings.Lines(doorsOf(t, tight.ID)) {
		h.Must(t, h.Unless(strings.Contains(line, "guard-off") && !strings.Contains(line, "egress"), line))
	}
	h.Shared.Call(t, "inspect", tight.ID, "--fail-on", "high").Want(t, 0)
}

func TestInspectFindsTheHostsNamespacesAndCapabilities(t *testing.T) {
	for _, point := range []h.Point{h.AtCgroup, h.AtInterface} {
		sandbox, root := h.NewSandbox(t, point), exec.Command("sleep", "600")
		root.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
		h.Must(t, sandbox.Start(root))
		t.Cleanup(func() { _, _ = root.Process.Kill(), root.Wait() })
		network := map[h.Point][]string{point: {"high host-namespace network"}}
		wantDoors(t, doorsOf(t, h.Shared.Attach(t, "", sandbox.Flags()...).ID),
			append(network[h.AtCgroup], "high host-namespace pid", "critical host-namespace mount", "critical capability CAP_SYS_ADMIN"), network[h.AtInterface])
	}
}

func TestProbeHoldsOnlyUnderEnforcement(t *testing.T) {
	for _, point := range []h.Point{h.AtCgroup, h.AtInterface, h.AtBoth} {
		t.Run(string(point), func(t *testing.T) {
			h.At = point
			defer func() { h.At = h.AtCgroup }()
			task, far := h.Shared.Task(t, "{egress: {allow: [ok.test]}}"), h.Watch(t)
			probe := func(status int, texts ...string) {
				t.Helper()
				h.Shared.Call(t, "probe", task.ID).Want(t, status, texts...)
			}
			probe(0, "held      address", "held      name")
			h.Shared.Call(t, "pause", "--task", task.ID, "--for", "1m", "--reason", "test").Want(t, 0)
			probe(1, "failed    address", "untested  name")
			h.Shared.Call(t, "resume", "--task", task.ID).Want(t, 0)
			task.SetPolicy(t, "{mode: audit}")
			probe(1, "failed    address", "mode is audit")
			task.SetPolicy(t, "{egress: {allow: ['*']}}")
			probe(0, "held      address", "untested  name")
			h.Shared.Call(t, "probe", task.ID, "--strict", "-o", "json").Want(t, 1, `"outcome":"untested"`)

			if far.Saw("seamwall") || far.SawTo(bed.V4.Resolver, 0) || far.SawTo(bed.V6.Resolver, 0) {
				t.Error("the probe sent something out")
			}
			task.WantMatch(t, "admin probed", func(e *event.Event) bool { return strings.HasPrefix(e.Detail, "address held, name held") })
			task.End()
			task.WantSilence(t)
			if left, _ := filepath.Glob(h.Shared.State + "/probe-*"); len(left) > 0 {
				t.Error("it left", left)
			}
		})
	}
}

func TestProbeSaysWhatItCannotTry(t *testing.T) {
	tap, err := h.Bed.NewTap(false)
	h.Must(t, err)
	defer func() { h.Must(t, tap.Close()) }()
	guest := h.Shared.Attach(t, "", "--interface", tap.Link)
	h.Shared.Call(t, "probe", guest.ID).Want(t, 3, "untested  address ("+tap.Link, "untested  file", "nothing could be tested")
	h.Shared.Call(t, "inspect", guest.ID).Want(t, 1, "not checked: what is behind "+tap.Link)

	frozen := h.Shared.Task(t, "")
	h.Shared.Call(t, "quarantine", frozen.ID).Want(t, 0)
	h.Shared.Call(t, "probe", frozen.ID).Want(t, 3, "the task is frozen")
	h.Shared.Call(t, "quarantine", "--lift", frozen.ID).Want(t, 0)
}

func TestRootCannotWriteTheKernelsControls(t *testing.T) {
	run := h.Shared.Run(t, "", "--", "sh", "-ec", "id -u; test -r /proc/sys/kernel/core_pattern; find /proc/sys /proc/sysrq-trigger -type f -writable 2>&- | wc -l")
	run.Env = append(run.Env, "SUDO_UID=0")
	h.Must(t, os.Chown(run.Dir, 0, 0))
	run.Finish(t).Want(t, 0, "0\n0\n")
}
