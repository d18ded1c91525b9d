//go:build !guest

package runtimes

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestProcessInANamespaceBelowItsTasks(t *testing.T) {
	s, group, holder := newSlot(t, 3), h.NewCgroup(t), exec.Command("unshare", "--net", "sh", "-c", "echo; exec sleep 600")
	ready, err := holder.StdoutPipe()
	h.Must(t, err, holder.Start())
	defer func() { _, _ = holder.Process.Kill(), holder.Wait() }()
	_, err = ready.Read(make([]byte, 1))
	h.Must(t, err)
	enter := fmt.Sprint("nsenter -n -t ", holder.Process.Pid)
	s.sh(t, fmt.Sprintf("ip link add tap0 type veth peer name eth0 netns %d; %s; %s sh -ec 'ip link set lo up; ip link set eth0 up; ip address add %s/30 dev eth0; ip route add default via %s'",
		holder.Process.Pid, raiseTap, enter, guestAddress, tapAddress))
	keeper := exec.Command("sleep", "600") // by which the slot's namespace can be found
	h.Must(t, s.Do(keeper.Start))
	defer func() { _, _ = keeper.Process.Kill(), keeper.Wait() }()

	h.Shared.Call(t, "attach", "--task", newID(), "--policy", "web", "--cgroup", group, "--interface", s.Link).Want(t, 0, s.address)
	far := h.Watch(t)
	sh(t, "/", fmt.Sprintf("echo $$ >%s/cgroup.procs; exec %s probe try 'https://ok.test?4' dns://secret.other.test %s", group, enter, echoAtOther)).Want(t, 0, "reached https", "refused dns", "refused tcp")
	if far.Saw("secret") || far.SawTo(bed.V4.Other, 0) {
		t.Error("something refused arrived")
	}
}
