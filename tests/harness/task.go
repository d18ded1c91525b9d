package harness

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A Task runs a command that makes sockets and hands them out. A socket belongs
// for good to the cgroup and namespace that made it, so the test can then act as
// the task, step by step.
type Task struct {
	Logged
	Sandbox // empty under run
	cmd     *exec.Cmd
	mu      sync.Mutex
	control *net.UnixConn
	stderr  bytes.Buffer
	end     sync.Once
}

// Task starts a task at the current point, with a policy's spec and any further flags of run or attach.
func (d *Daemon) Task(t testing.TB, spec string, flags ...string) *Task {
	t.Helper()
	if At != AtCgroup {
		task := Inhabit(t, NewSandbox(t, At))
		task.Logged = d.Attach(t, spec, append(task.Flags(), flags...)...)
		return task
	}
	if spec != "" {
		flags = append(flags, "--policy", PolicyFile(t, spec))
	}
	if testing.Short() { // the sandbox makes no difference to a socket, and is slow in a guest
		flags = append(flags, "--isolation", "none")
	}
	run := d.Run(t, "", append(flags, "--", "probe", "sockets")...)
	return (&Task{Logged: run.Logged, cmd: run.Cmd}).start(t)
}

// Inhabit starts the command of a Task in a sandbox, which is not attached yet.
func Inhabit(t testing.TB, s Sandbox) *Task {
	t.Helper()
	cmd := exec.Command(Public+"/probe", "sockets")
	cmd.SysProcAttr = &unix.SysProcAttr{Credential: &syscall.Credential{Uid: User, Gid: User}}
	return (&Task{Sandbox: s, cmd: cmd}).start(t)
}

func (task *Task) start(t testing.TB) *Task {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	Must(t, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), ""), os.NewFile(uintptr(pair[1]), "")
	conn, err := net.FileConn(ours)
	task.cmd.Stdin, task.cmd.Stderr = theirs, &task.stderr
	Must(t, err, task.Start(task.cmd), ours.Close(), theirs.Close())
	task.control = conn.(*net.UnixConn)
	t.Cleanup(func() { task.End() })
	if _, err := task.control.Read(make([]byte, 1)); err != nil {
		t.Fatalf("the task did not start: %s", task.End())
	}
	return task
}

// Status returns how the command, or run, has exited.
func (task *Task) Status() int { return task.cmd.ProcessState.ExitCode() }

// Shell runs a script as root in an attached task.
func (task *Task) Shell(t testing.TB, dir, script string) Result {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(Shared.Command().Env, "HOME="+dir)
	return task.Finish(t, cmd)
}

// End ends the task, and returns what run printed.
func (task *Task) End() string {
	task.end.Do(func() {
		_ = task.control.Close()
		if task.Sandbox != (Sandbox{}) {
			_ = task.cmd.Process.Kill() // it may be frozen
		}
		_ = task.cmd.Wait()
		if task.Sandbox != (Sandbox{}) && task.daemon != nil {
			_, _ = task.daemon.Detach(context.Background(), task.ID, client.Detachment{}) // the test may have ended it
		}
	})
	return task.stderr.String()
}

// SetPolicy gives the task a new spec.
func (task *Task) SetPolicy(tb testing.TB, spec string) {
	tb.Helper()
	policies, _, err := policy.Parse("next", []byte("spec: "+spec))
	Must(tb, err)
	_, err = task.daemon.SetPolicy(context.Background(), task.ID, policies[0])
	Must(tb, err)
}

// Socket has the task call socket(2).
func (task *Task) Socket(family, kind, protocol int) (int, error) {
	task.mu.Lock()
	defer task.mu.Unlock()
	if err := binary.Write(task.control, binary.NativeEndian, [3]int32{int32(family), int32(kind), int32(protocol)}); err != nil {
		return -1, err
	}
	errno, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	if _, _, _, _, err := task.control.ReadMsgUnix(errno, control); err != nil {
		return -1, fmt.Errorf("the task has gone: %w", err)
	}
	if errno[0] != 0 {
		return -1, unix.Errno(errno[0])
	}
	return int(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):])), nil
}

// Control replaces a socket that package net has just made with one of the task's.
func (task *Task) Control(_, _ string, raw syscall.RawConn) (err error) {
	_ = raw.Control(func(fd uintptr) {
		family, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DOMAIN)
		kind, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TYPE)
		protocol, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PROTOCOL)
		var theirs int
		if theirs, err = task.Socket(family, kind|unix.SOCK_NONBLOCK, protocol); err == nil {
			err = unix.Dup3(theirs, int(fd), unix.O_CLOEXEC)
			_ = unix.Close(theirs)
		}
	})
	return err
}

// Dialer connects as the task. It takes addresses, not names.
func (task *Task) Dialer() *net.Dialer {
	return &net.Dialer{Control: task.Control, Timeout: Patience / 3}
}
