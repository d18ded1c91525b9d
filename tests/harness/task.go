package harness

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/policy"
)

// A Task is a running `seamwall run` whose command makes sockets and hands them
// out. A socket belongs for good to the cgroup that made it, so the test can
// then act as the task, step by step.
type Task struct {
	Run
	mu      sync.Mutex
	control *net.UnixConn
	stderr  bytes.Buffer
	end     sync.Once
}

// Task starts a task with a policy's spec and any further flags of run.
func (d *Daemon) Task(t testing.TB, spec string, flags ...string) *Task {
	t.Helper()
	if spec != "" {
		flags = append(flags, "--policy", PolicyFile(t, spec))
	}
	if testing.Short() { // the sandbox makes no difference to a socket, and is slow in a guest
		flags = append(flags, "--isolation", "none")
	}
	task := &Task{Run: d.Run(t, "", append(flags, "--", "probe", "sockets")...)}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	Must(t, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), ""), os.NewFile(uintptr(pair[1]), "")
	conn, err := net.FileConn(ours)
	task.Stdin, task.Stderr = theirs, &task.stderr
	Must(t, err, task.Start(), ours.Close(), theirs.Close())
	task.control = conn.(*net.UnixConn)
	t.Cleanup(func() { task.End() })
	if _, err := task.control.Read(make([]byte, 1)); err != nil {
		t.Fatalf("the task did not start: %s", task.End())
	}
	return task
}

// End lets the command exit, and returns what run printed.
func (t *Task) End() string {
	t.end.Do(func() {
		_ = t.control.Close()
		_ = t.Wait()
	})
	return t.stderr.String()
}

// SetPolicy gives the task a new spec.
func (t *Task) SetPolicy(tb testing.TB, spec string) {
	tb.Helper()
	policies, _, err := policy.Parse("next", []byte("spec: "+spec))
	Must(tb, err)
	_, err = t.daemon.SetPolicy(context.Background(), t.ID, policies[0])
	Must(tb, err)
}

// Socket has the task call socket(2).
func (t *Task) Socket(family, kind, protocol int) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := binary.Write(t.control, binary.NativeEndian, [3]int32{int32(family), int32(kind), int32(protocol)}); err != nil {
		return -1, err
	}
	errno, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	if _, _, _, _, err := t.control.ReadMsgUnix(errno, control); err != nil {
		return -1, fmt.Errorf("the task has gone: %w", err)
	}
	if errno[0] != 0 {
		return -1, unix.Errno(errno[0])
	}
	return int(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):])), nil
}

// Control replaces a socket that package net has just made with one of the task's.
func (t *Task) Control(_, _ string, raw syscall.RawConn) (err error) {
	_ = raw.Control(func(fd uintptr) {
		family, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DOMAIN)
		kind, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TYPE)
		protocol, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PROTOCOL)
		var theirs int
		if theirs, err = t.Socket(family, kind|unix.SOCK_NONBLOCK, protocol); err == nil {
			err = unix.Dup3(theirs, int(fd), unix.O_CLOEXEC)
			_ = unix.Close(theirs)
		}
	})
	return err
}

// Dialer connects as the task. It takes addresses, not names.
func (t *Task) Dialer() *net.Dialer { return &net.Dialer{Control: t.Control, Timeout: Patience / 3} }
