package commands

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestADaemonRefusesAClockThatIsNotTheKernels(t *testing.T) {
	daemon := h.NewDaemon(t).Start(t)
	daemon.Stop(t)
	for _, args := range [][]string{{"daemon"}, {"pause", "--for", "1s", "--reason", "a"}} {
		h.Finish(t, under(daemon.Command(args...), "unshare", "--time", "--fork", "--boottime", "86400")).Want(t, 3, "time namespace")
	}
	h.Finish(t, under(daemon.Command("resume"), "unshare", "--time", "--fork", "--monotonic", "86400")).Want(t, 0)
}

func TestTheSelfTestNeedsNothingOfTheNodesNetwork(t *testing.T) {
	dropAll := `ip link set lo up; /usr/sbin/nft 'add table inet t; add chain inet t c { type filter hook output priority -500; policy drop; }'`
	for name, script := range map[string]string{"loopback is down": "true", "all is dropped": dropAll} {
		said := h.Finish(t, under(h.NewDaemon(t).Command("doctor", "-o", "json"), "unshare", "--net", "sh", "-ec", script+`; exec "$@"`, "sh"))
		if !strings.Contains(said.Stdout, `"name":"egress","works":true`) || name != "loopback is down" && !strings.Contains(said.Stdout, `"name":"names","works":true`) {
			t.Errorf("%s: %s", name, said)
		}
	}
}

func TestOneUsersConnectionsKeepNobodyElseOut(t *testing.T) {
	const group, hog = 4242, 4243
	daemon := h.NewDaemon(t, "--group", fmt.Sprint(group))
	daemon.Wrap = func(cmd *exec.Cmd) *exec.Cmd { return under(cmd, "prlimit", "--nofile=1024:1024") }
	daemon.Start(t)
	member := func(uid uint32) *exec.Cmd {
		cmd := daemon.Command("tasks")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: group}}
		return cmd
	}
	connections := make(chan net.Conn, 1100)
	go func() {
		defer close(connections)
		runtime.LockOSThread() // and it ends with the goroutine
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESGID, group, group, group)
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, hog, hog, hog)
		for range cap(connections) {
			if conn, err := net.Dial("unix", daemon.State+"/seamwall.sock"); err == nil {
				connections <- conn
			}
		}
	}()
	made := 0
	for conn := range connections {
		made++
		t.Cleanup(func() { _ = conn.Close() })
	}
	daemon.Call(t, "tasks").Want(t, 0)
	h.Finish(t, member(h.User)).Want(t, 0)
	if open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", daemon.PID())); made < 1024 || len(open) > 256 {
		t.Errorf("of %d connections, the daemon has %d descriptors", made, len(open))
	}
}

// A guest's kernel that oopses or panics fails the run.
func TestStartAndResetOverAndOver(t *testing.T) {
	daemon := h.NewDaemon(t)
	for range h.Size(1, 3, 60) {
		daemon.Start(t).Task(t, "")
		daemon.Call(t, "reset").Want(t, 0, "killed 1 task;")
	}
}

func TestAStoreThatIsDamagedUnderADaemonIsNeverTakenForAllClear(t *testing.T) {
	for name, harm := range map[string]func(string) error{
		"removed": os.Remove, "emptied": func(path string) error { return os.Truncate(path, 0) }, "cut": func(path string) error { return os.Truncate(path, 8192) },
	} {
		t.Run(name, func(t *testing.T) {
			daemon, dir := h.NewDaemon(t).Start(t), h.Folder(t)
			daemon.Run(t, dir, "sh", "-c", "echo x >.envrc").Finish(t).Want(t, 0)
			live := daemon.Attach(t, "", "--cgroup", h.NewCgroup(t))
			daemon.Call(t, "review").Want(t, 1, ".envrc")
			h.Must(t, harm(daemon.State+"/store.db"))
			daemon.Call(t, "allow", "--task", live.ID, "ok.test").Want(t, 1, "is damaged", "move the file aside")
			daemon.Call(t, "review").Want(t, 3, "is damaged")
			daemon.Call(t, "why", dir+"/.envrc").Want(t, 3, "is damaged")
			daemon.Call(t, "quarantine", live.ID).Want(t, 0)
			daemon.Stop(t)
		})
	}
}

func TestADaemonWithoutTheirFolderSaysThatTasksNoLongerFollowIt(t *testing.T) {
	dir := h.Folder(t)
	h.Must(t, os.WriteFile(dir+"/build.yaml", []byte("spec: {}"), 0o644))
	daemon := h.NewDaemon(t, "--policy-dir", dir).Start(t)
	task := daemon.Attach(t, "", "--policy", "build", "--cgroup", h.NewCgroup(t))
	daemon.Stop(t)
	daemon.Run(t, "", "true").Finish(t).Want(t, 0, "started the daemon")
	task.WantMatch(t, "gap", func(e *event.Event) bool { return strings.Contains(e.Detail, "no --policy-dir") })
}
