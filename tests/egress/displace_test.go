package egress

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	h "github.com/seamwall/seamwall/tests/harness"
)

// passAll is another's program, which accepts every frame.
func passAll(t *testing.T) *ebpf.Program {
	t.Helper()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "others", Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}})
	h.Must(t, err)
	t.Cleanup(func() { _ = program.Close() })
	return program
}

func TestDisplacedProgramIsPutBack(t *testing.T) {
	h.OnlyAt(t, h.AtInterface)
	task := h.Shared.Task(t, reaching(okAt7))
	device, err := netlink.LinkByName(task.Link)
	h.Must(t, err)
	index, others := device.Attrs().Index, passAll(t)
	tcx := link.QueryOptions{Target: index, Attach: ebpf.AttachTCXIngress}
	ours, noTCX := link.QueryPrograms(tcx)
	remove := func() error { return exec.Command("/usr/sbin/tc", "qdisc", "del", "dev", task.Link, "clsact").Run() }
	overtake := func() error {
		return netlink.FilterAdd(&netlink.BpfFilter{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Priority: 1, Protocol: unix.ETH_P_ALL}, Fd: others.FD(), Name: "others", DirectAction: true,
		})
	}
	count := func() int {
		filters, _ := netlink.FilterList(device, netlink.HANDLE_MIN_INGRESS)
		return len(filters)
	}
	if noTCX == nil {
		remove = func() error {
			program, err := ebpf.NewProgramFromID(ours.Programs[0].ID)
			h.Must(t, err)
			defer program.Close()
			return link.RawDetachProgram(link.RawDetachProgramOptions{Target: index, Program: program, Attach: tcx.Attach})
		}
		overtake = func() error {
			return link.RawAttachProgram(link.RawAttachProgramOptions{Target: index, Program: others, Attach: tcx.Attach, Anchor: link.Head()})
		}
		count = func() int {
			present, _ := link.QueryPrograms(tcx)
			return len(present.Programs)
		}
	}
	for i, displace := range []func() error{remove, overtake} {
		// Stopped, the daemon cannot repair it before the test has seen that it was displaced.
		h.Must(t, unix.Kill(h.Shared.PID(), unix.SIGSTOP))
		h.Must(t, displace(), tryEcho(task, "udp", otherAt7), unix.Kill(h.Shared.PID(), unix.SIGCONT))
		h.Eventually(t, func() error {
			gaps := slices.DeleteFunc(task.Events(t), func(e *event.Event) bool { return e.Reason != event.ReasonDisplaced })
			return h.Unless(len(gaps) == i+1, "the gap is not reported")
		})
		wantErrno(t, tryEcho(task, "tcp", otherAt7), unix.EPERM)
		if h.Must(t, tryEcho(task, "tcp", okAt7)); count() != i+1 {
			t.Errorf("the link has %d programs", count())
		}
	}
	if h.Shared.Call(t, "detach", "--release", task.ID).Want(t, 0); count() != 1 {
		t.Errorf("after the release, the link has %d programs", count())
	}
}
