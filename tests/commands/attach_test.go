package commands

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestAttachRefusesWhatItCannotGuard(t *testing.T) {
	held, free, policy := h.NewSandbox(t, h.AtBoth), h.NewSandbox(t, h.AtBoth), h.PolicyFile(t, "{}")
	holder := h.Shared.Attach(t, "", held.Flags()...)
	h.NewVeth(t, true)
	h.Must(t, os.Mkdir(held.Cgroup+"/child", 0o755), os.MkdirAll(free.Cgroup+"/domain/threads", 0o755), os.WriteFile(free.Cgroup+"/domain/threads/cgroup.type", []byte("threaded"), 0))
	h.Finish(t, exec.Command("sh", "-ec", "ip link add left type veth peer name right; ip tuntap add tun7 mode tun; ip tuntap add tap7 mode tap")).Want(t, 0)
	t.Cleanup(func() {
		h.Finish(t, exec.Command("sh", "-ec", "for link in left tun7 tap7; do ip link del $link; done")).Want(t, 0)
	})
	attach := func(flags ...string) h.Result {
		for flag, usual := range map[string]string{"--task": "new", "--policy": policy} {
			if !slices.Contains(flags, flag) {
				flags = append(flags, flag, usual)
			}
		}
		return h.Shared.Call(t, append([]string{"attach"}, flags...)...)
	}
	for _, c := range []struct {
		status int
		want   string
		flags  []string
	}{
		{1, "the host's own", []string{"--cgroup", "/"}},
		{1, "the host's own", []string{"--cgroup", h.CgroupMount() + "/"}},
		{1, "the host's own", []string{"--cgroup", "system.slice"}},
		{1, "the host's own", []string{"--pid", "1"}},
		{1, "the host's own", []string{"--interface", "lo"}},
		{1, "did you mean", []string{"--cgroup", free.Cgroup + "x"}},
		{1, "no such cgroup", []string{"--cgroup", free.Cgroup + "/cgroup.procs"}},
		{1, "threaded", []string{"--cgroup", free.Cgroup + "/domain/threads"}},
		{1, "overlaps", []string{"--cgroup", free.Cgroup, "--cgroup", free.Cgroup + "/domain"}},
		{1, "task " + holder.ID + " has cgroup", []string{"--cgroup", held.Cgroup}},
		{1, "includes all below it", []string{"--cgroup", held.Cgroup + "/child"}},
		{1, "task " + holder.ID + " has interface", []string{"--interface", held.Link}},
		{1, `did you mean "tap7"?`, []string{"--interface", "tap8"}},
		{1, "it is a bridge", []string{"--interface", bed.Bridge}},
		{1, "tun device", []string{"--interface", "tun7"}},
		{1, "node's own namespace", []string{"--interface", "left"}},
		{1, "give --address", []string{"--interface", "tap7"}},
		{1, "no such interface", []string{"--cgroup", free.Cgroup, "--interface", free.Link, "--interface", "absent"}},
		{1, "there is no process", []string{"--pid", "2147483647"}},
		{1, "addresses are for an interface", []string{"--cgroup", free.Cgroup, "--address", bed.V4.OK}},
		{1, "has no cgroup", []string{"--interface", free.Link, "--policy", h.PolicyFile(t, "{handoff: {mode: enforce}}")}},
		{2, "give a cgroup", nil},
		{2, "is empty", []string{"--cgroup", ""}},
		{2, "not an IP address", []string{"--interface", "tap7", "--address", "198.51.100"}},
		{2, "not an IP address", []string{"--interface", free.Link, "--resolver", "dns.test"}},
		{2, "KEY=VALUE", []string{"--interface", free.Link, "--label", "team"}},
		{2, "cannot name a task", []string{"--interface", free.Link, "--task", "../x"}},
	} {
		if result := attach(c.flags...); result.Status != c.status || !strings.Contains(result.Stderr, c.want) {
			t.Errorf("%q: want %d and %q, got %s", c.flags, c.status, c.want, result)
		}
	}
	// The node's way out, once its default route says so.
	h.Finish(t, exec.Command("ip", "route", "add", "default", "via", bed.V4.Gateway)).Want(t, 0)
	attach("--interface", "near").Want(t, 1, "default route")
	h.Finish(t, exec.Command("ip", "route", "del", "default")).Want(t, 0)

	// None of that has left anything behind. These are as other commands print them.
	free.Finish(t, exec.Command(h.Public+"/probe", "connect", bed.At(bed.V4.OK, 7))).Want(t, 0)
	attach("--cgroup", "0::"+strings.TrimPrefix(free.Cgroup, h.CgroupMount())+"\n", "--interface", free.Link+"@if2", "--address", free.Address(bed.V4)+"/25").
		Want(t, 0, "sending from "+free.Address(bed.V4)+"/32")
	free.Finish(t, exec.Command(h.Public+"/probe", "connect", bed.At(bed.V4.OK, 7))).Want(t, 1)
}

func TestAttachSaysWhyANamedPolicyIsMissing(t *testing.T) {
	dir := h.Folder(t)
	h.Must(t, os.WriteFile(dir+"/build.yaml", []byte("spec: {egress: {alow: []}}"), 0o644))
	h.NewDaemon(t, "--policy-dir", dir).Start(t).Call(t, "attach", "--task", "new", "--policy", "build", "--cgroup", h.NewCgroup(t)).
		Want(t, 1, "build.yaml:1", `did you mean "allow"?`)
}

func TestAttachSaysWhatACgroupCannotSee(t *testing.T) {
	sandbox, policy := h.NewSandbox(t, h.AtCgroup), h.PolicyFile(t, "{}")
	outside, err := net.Dial("udp", bed.At(bed.V4.OK, 7))
	h.Must(t, err)
	defer outside.Close()
	inherited, err := outside.(*net.UDPConn).File()
	sleeper := exec.Command("sleep", "600")
	sleeper.ExtraFiles = []*os.File{inherited}
	h.Must(t, err, sandbox.Start(sleeper), inherited.Close())
	defer func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() }()
	h.Shared.Call(t, "attach", "--task", "seen", "--policy", policy, "--pid", fmt.Sprint(sleeper.Process.Pid)).
		Want(t, 0, "has CAP_NET_RAW", "made outside the task's cgroups", "cgroup "+strings.TrimPrefix(sandbox.Cgroup, h.CgroupMount()))
}

func TestAttachRefusesAPolicyThatATaskWrote(t *testing.T) {
	dir, sandbox := h.Folder(t), h.NewSandbox(t, h.AtCgroup)
	h.Shared.Run(t, dir, "sh", "-c", "echo 'spec: {mode: audit}' >loose.yaml").Finish(t).Want(t, 0)
	attach := []string{"attach", "--task", "loose", "--policy", dir + "/loose.yaml", "--cgroup", sandbox.Cgroup}
	h.Shared.Call(t, attach...).Want(t, 1, "wrote the policy file")
	h.Shared.Call(t, "approve", dir+"/loose.yaml").Want(t, 0)
	h.Shared.Call(t, attach...).Want(t, 0)
}
