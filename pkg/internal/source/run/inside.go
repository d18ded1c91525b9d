package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

// InsideCommand is the hidden command that runs Inside.
const InsideCommand = "internal-run"

// The descriptors that Inside inherits.
const (
	selfFD    = 3 // this program, which the sandbox may not hold
	controlFD = 4
)

// A launch tells Inside what to become.
type launch struct {
	Command  [][]byte // arguments and variables need not be UTF-8
	Env      [][]byte
	Dir      []byte
	User     identity
	Terminal int // which of the first three descriptors is the pty, or -1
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

// Inside is the task's first program. It gives up root and becomes the command,
// and returns only the status of a failure.
func Inside() int {
	// Capabilities and their locks belong to a thread, so one thread does it all.
	runtime.LockOSThread()
	fail := func(status int, format string, args ...any) int {
		fmt.Fprintln(os.Stderr, "seamwall:", text.Escape(fmt.Sprintf(format, args...)))
		return status
	}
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
	for _, pair := range env {
		if path, ok := strings.CutPrefix(pair, "PATH="); ok {
			_ = os.Setenv("PATH", path)
		}
	}
	path, err := exec.LookPath(argv[0])
	if err == nil || errors.Is(err, exec.ErrDot) {
		if err = syscall.Exec(path, argv, env); errors.Is(err, unix.ENOEXEC) {
			err = syscall.Exec("/bin/sh", append([]string{"sh", path}, argv[1:]...), env)
		}
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, unix.ENOENT) {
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
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return fmt.Errorf("drop capabilities: %w", err)
		}
	}
	var none [2]unix.CapUserData
	err := errors.Join(
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Prctl(unix.PR_SET_SECUREBITS, noRootLocked, 0, 0, 0),
		syscall.Setgroups(l.User.Groups),
		syscall.Setresgid(l.User.GID, l.User.GID, l.User.GID),
		syscall.Setresuid(l.User.UID, l.User.UID, l.User.UID),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]),
		KeepDescriptors())
	if err != nil {
		return fmt.Errorf("give up privileges: %w", err)
	}
	return os.Chdir(string(l.Dir))
}

// KeepDescriptors keeps every descriptor but the first three from any child.
func KeepDescriptors() error { return unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) }
