package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/internal/source/run/confine"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// InsideCommand is the hidden command that runs Inside.
const InsideCommand = "internal-run"

// The descriptors that Inside inherits.
const (
	selfPath  = "/proc/self/fd/3" // this program, which the sandbox may not hold
	controlFD = 4
)

// A launch tells Inside what to become.
type launch struct {
	Command    [][]byte // arguments and variables need not be UTF-8
	Env        [][]byte
	Dir        []byte
	User       identity
	Agent      string // the command that gets a first word which is none
	Confined   bool   // its system calls are filtered
	OwnSockets bool   // it can reach no abstract socket of the host's
	Terminal   int    // which of the first three descriptors is the pty, or -1
}

func toBytes(list []string) (out [][]byte) {
	for _, s := range list {
		out = append(out, []byte(s))
	}
	return out
}

func toStrings(list [][]byte) (out []string) {
	for _, b := range list {
		out = append(out, string(b))
	}
	return out
}

func fail(status int, format string, args ...any) int {
	fmt.Fprintln(os.Stderr, "seamwall:", text.Escape(fmt.Sprintf(format, args...)))
	return status
}

// JoinCommand is the hidden command that runs Join.
const JoinCommand = "internal-join"

// Join is for a caller without root, who cannot start a process in the task's
// cgroup. It has the daemon move it there, and then becomes the task's first
// program. Its arguments are the instance's folder, the task and that program.
func Join(args []string) int {
	c, err := client.New(args[0])
	if err == nil {
		_, err = c.Join(context.Background(), args[1])
	}
	if err == nil {
		err = syscall.Exec(args[2], args[2:], nil)
	}
	return fail(StatusFailed, "enter the task: %v", err)
}

// Inside is the task's first program. It gives up root and becomes the command,
// or on a terminal its Monitor. It returns only the status of a failure.
func Inside() int {
	// Capabilities and their locks belong to a thread, so one thread does it all.
	runtime.LockOSThread()
	control := os.NewFile(controlFD, "control")
	var l launch
	if err := json.NewDecoder(control).Decode(&l); err != nil {
		return fail(StatusFailed, "read the command: %v", err)
	}
	if err := l.enter(); err != nil {
		return fail(StatusFailed, "%v", err)
	}
	// The kernel adds our pid to this, as the caller's namespace numbers it.
	if _, err := control.Write([]byte{0}); err != nil {
		return fail(StatusFailed, "%v", err)
	}
	argv, env := toStrings(l.Command), toStrings(l.Env)
	_ = os.Setenv("PATH", trust.Getenv(env, "PATH"))
	if _, err := exec.LookPath(argv[0]); l.Agent != "" && argv[0] != l.Agent && err != nil && !errors.Is(err, exec.ErrDot) {
		argv = append([]string{l.Agent}, argv...)
	}
	if l.Terminal >= 0 {
		_, err := unix.FcntlInt(control.Fd(), unix.F_SETFD, 0)
		if err == nil {
			err = syscall.Exec(selfPath, append([]string{"seamwall", MonitorCommand, strconv.Itoa(l.Terminal)}, argv...), env)
		}
		return fail(StatusFailed, "start the terminal's session: %v", err)
	}
	return launchCommand(argv, func(path string, argv []string) error { return syscall.Exec(path, argv, env) })
}

// launchCommand finds and starts a command as a shell does. It returns 0, or the status of a failure.
func launchCommand(argv []string, start func(path string, argv []string) error) int {
	path, err := exec.LookPath(argv[0])
	if err == nil || errors.Is(err, exec.ErrDot) {
		if err = start(path, argv); errors.Is(err, unix.ENOEXEC) {
			err = start("/bin/sh", append([]string{"sh", path}, argv[1:]...))
		}
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, unix.ENOENT):
		return fail(statusNotFound, "%s: command not found", argv[0])
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fail(statusCannotRun, "%s: %v", argv[0], err)
}

// From linux/securebits.h: root gains nothing at exec, and cannot change that.
const noRootLocked = 1<<0 | 1<<1

func (l *launch) enter() error {
	// In a session of its own it has no way to the caller's terminal.
	if _, err := unix.Setsid(); err != nil {
		return fmt.Errorf("start a session: %w", err)
	}
	if l.Terminal >= 0 {
		if err := unix.IoctlSetInt(l.Terminal, unix.TIOCSCTTY, 0); err != nil {
			return fmt.Errorf("take the terminal: %w", err)
		}
	}
	var err error
	if os.Geteuid() == 0 {
		err = l.User.become()
	}
	var none [2]unix.CapUserData
	err = errors.Join(err,
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]),
		KeepDescriptors())
	if l.OwnSockets {
		err = errors.Join(err, confine.AbstractSockets())
	}
	if l.Confined {
		err = errors.Join(err, confine.Calls())
	}
	if err != nil {
		return fmt.Errorf("give up privileges: %w", err)
	}
	return os.Chdir(string(l.Dir))
}

func (id identity) become() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return err
		}
	}
	return errors.Join(
		unix.Prctl(unix.PR_SET_SECUREBITS, noRootLocked, 0, 0, 0),
		syscall.Setgroups(id.Groups),
		syscall.Setresgid(id.GID, id.GID, id.GID),
		syscall.Setresuid(id.UID, id.UID, id.UID))
}

// KeepDescriptors keeps every descriptor but the first three from any child.
func KeepDescriptors() error { return unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) }
