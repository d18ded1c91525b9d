package commands

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestSSHAgent(t *testing.T) {
	private := h.Folder(t)
	agent := asUser(exec.Command("ssh-agent", "-D", "-a", private+"/agent"))
	h.Must(t, agent.Start())
	defer func() { _, _ = agent.Process.Kill(), agent.Wait() }()
	h.Eventually(t, func() error { return unix.Access(private+"/agent", 0) })
	onHost(t, private, "ssh-keygen -qt ed25519 -N '' -C the-key -f key; SSH_AUTH_SOCK=agent ssh-add key").Want(t, 0)
	list := func(flags ...string) h.Result {
		run := shell(t, "", "ssh-add -l", flags...)
		run.Env = append(run.Env, "SSH_AUTH_SOCK="+private+"/agent")
		return run.Finish(t)
	}
	list("--ssh-agent").Want(t, 0, "the-key")
	list().Want(t, 2, "Could not open a connection")
	shell(t, "", "true", "--ssh-agent").Finish(t).Want(t, 125, "--preserve-env=SSH_AUTH_SOCK")
}

func TestNotifyTakesTheRefusalsElsewhere(t *testing.T) {
	dir, target := h.Folder(t), bed.At(bed.V4.Other, 7)
	run := h.Shared.Run(t, "", "--notify", dir+"/refusals", "probe", "connect", target)
	if result := run.Finish(t).Want(t, 1, "  refused "+target); strings.Contains(result.Stderr, "→") {
		t.Errorf("got %s", result)
	}
	onHost(t, dir, "cat refusals; ln -s refusals link").Want(t, 0, "refused probe → "+target, "seamwall allow --task "+run.ID+" "+target)
	shell(t, "", "true", "--notify", "tmxu").Finish(t).Want(t, 125, `did you mean "tmux"?`)
	shell(t, "", "true", "--notify", dir+"/link").Finish(t).Want(t, 125, "no link")
	shell(t, "", "true", "--notify", h.Shared.State+"/roots").Finish(t).Want(t, 125, "permission denied")
}

func TestMembersNeedNoSudo(t *testing.T) {
	const group, stranger = 4242, 4243
	daemon, dir := h.NewDaemon(t, "--group", fmt.Sprint(group)).Start(t), h.Folder(t)
	as := func(uid uint32, groups []uint32, cmd *exec.Cmd) *exec.Cmd {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: groups}}
		cmd.Env = append(cmd.Env, "HOME="+h.Home)
		return cmd
	}
	member := func(uid uint32, args ...string) h.Result {
		return h.Finish(t, as(uid, []uint32{group}, daemon.Command(args...)))
	}
	h.Finish(t, as(h.User, nil, daemon.Command("tasks"))).Want(t, 3, "needs root", "join the daemon's group")

	far := h.Watch(t)
	var run h.Run
	eachIsolation(t, func(t *testing.T, flags ...string) {
		run = daemon.Run(t, dir, append(flags, "--allow", "ok.test", "sh", "-c", "curl -sS https://ok.test/; probe connect "+bed.At(bed.V4.Other, 7)+
			"; grep -E '^(Uid|CapEff|NoNew)' /proc/self/status; echo x >.envrc; seamwall tasks")...)
		h.Finish(t, as(h.User, []uint32{group}, run.Cmd)).Want(t, 3, "hello from ok.test", "refused probe", "Uid:\t65534", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "(see seamwall review)")
	})
	if far.SawTo(bed.V4.Other, 7) {
		t.Error("a member's task is not enforced")
	}
	live := daemon.Task(t, "") // the same user's, through sudo
	member(h.User, "tasks").Want(t, 0, live.ID)
	member(h.User, "events", "--last", "50").Want(t, 0, run.ID)
	member(h.User, "allow", "--task", live.ID, "ok.test").Want(t, 0)
	member(h.User, "pause", "--for", "1m", "--reason", "a").Want(t, 1, "only root")
	member(h.User, "reset").Want(t, 3, "needs root")

	for _, listing := range [][]string{{"tasks", "-o", "json"}, {"events"}, {"review", "-o", "json"}} {
		if result := member(stranger, listing...).Want(t, 0); result.Stdout != "" {
			t.Errorf("another member sees %s", result)
		}
	}
	member(stranger, "allow", "--task", live.ID, "other.test").Want(t, 1, "no task named")
	member(stranger, "pause", "--task", live.ID, "--for", "1m", "--reason", "a").Want(t, 1, "no task named")
	member(stranger, "approve", dir+"/.envrc").Want(t, 3, "another user's file")
	member(stranger, "revert", dir+"/.envrc").Want(t, 3, "another user's file")
	member(stranger, "approve", "--digest", strings.Repeat("0", 64), "/etc/shadow").Want(t, 3, "permission denied")
	member(h.User, "review").Want(t, 1, "/.envrc")
	member(h.User, "approve", dir+"/.envrc").Want(t, 0, "approved")
	if e := run.WantEvent(t, "admin approved"); e.Actor.UID != h.User {
		t.Errorf("it was approved by %+v", e.Actor)
	}
}
