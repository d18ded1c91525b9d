package commands

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func TestOnlyRootsPauseLiftsABaseline(t *testing.T) {
	where.Host(t)
	const group = 4242
	dir := h.Folder(t)
	d := h.NewDaemon(t, "--group", fmt.Sprint(group), "--policy-dir", dir).Start(t)
	task := d.Task(t, "")
	pause := func(flags ...string) h.Result {
		cmd := d.Command(append([]string{"pause", "--task", task.ID, "--for", "1h", "--reason", "mine"}, flags...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: h.User, Gid: h.User, Groups: []uint32{group}}}
		return h.Finish(t, cmd)
	}
	connect := func() error {
		conn, err := task.Dialer().Dial("tcp", bed.At(bed.V4.Other, 7))
		if err != nil {
			return err
		}
		return conn.Close()
	}
	pause().Want(t, 0)
	h.Must(t, connect(), os.WriteFile(dir+"/org.yaml", []byte("{kind: SandboxBaseline, spec: {deny: ["+bed.V4.Other+"]}}"), 0o644))
	h.Eventually(t, func() error { return h.Unless(connect() != nil, "its own pause still holds") })
	pause().Want(t, 1, `only root may pause egress under baseline "org"`)
	pause("--only", "handoff").Want(t, 0)
	if far := h.Watch(t); connect() == nil || far.SawTo(bed.V4.Other, 7) {
		t.Error("a member has lifted the baseline")
	}
	d.Call(t, "events", "--reason", "baseline-changed").Want(t, 0, `baseline "org" was added`)
}
