// Package inside is a task's first program, which gives up root and becomes the command.
//
// It takes over from its init function, before most other packages have run theirs, which saves a
// quarter of a run's start. That holds for as long as it imports neither os nor fmt.
package inside

import (
	"errors"
	"math"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Variable is the only one that the program is started with, if it is to be this.
const Variable = "SEAMWALL_INTERNAL_RUN=1"

// MonitorCommand is the hidden command that it becomes on a terminal.
const MonitorCommand = "internal-monitor"

// The descriptors that it inherits.
const (
	SelfPath  = "/proc/self/fd/3" // this program, which the sandbox may not hold
	ControlFD = 4
)

// Capabilities and their locks belong to a thread, and every init function runs on the first.
func init() {
	if env := syscall.Environ(); len(env) > 0 && env[0] == Variable {
		syscall.Exit(run())
	}
}

// run returns only the status of a failure.
func run() int {
	l, err := readLaunch(ControlFD)
	if err != nil {
		return Fail(StatusFailed, "read the command", err)
	}
	if step, err := l.enter(); err != nil {
		return Fail(StatusFailed, step, err)
	}
	// The kernel adds our pid to this, as the caller's namespace numbers it.
	if _, err := unix.Write(ControlFD, []byte{0}); err != nil {
		return Fail(StatusFailed, "answer run", err)
	}
	argv := l.Command
	if _, err := find(argv[0], l.Env); l.Agent != "" && argv[0] != l.Agent && err != nil {
		argv = append([]string{l.Agent}, argv...)
	}
	if l.Terminal < 0 {
		return Start(argv, l.Env, func(path string, argv []string) error { return syscall.Exec(path, argv, l.Env) })
	}
	if _, err = unix.FcntlInt(ControlFD, unix.F_SETFD, 0); err == nil {
		err = syscall.Exec(SelfPath, append([]string{"seamwall", MonitorCommand, strconv.Itoa(l.Terminal)}, argv...), l.Env)
	}
	return Fail(StatusFailed, "start the terminal's session", err)
}

// From linux/securebits.h: root gains nothing at exec, and cannot change that.
const noRootLocked = 1<<0 | 1<<1

func (l *Launch) enter() (step string, err error) {
	// In a session of its own it has no way to the caller's terminal.
	if _, err := unix.Setsid(); err != nil {
		return "start a session", err
	}
	if l.Terminal >= 0 {
		if err := unix.IoctlSetInt(l.Terminal, unix.TIOCSCTTY, 0); err != nil {
			return "take the terminal", err
		}
	}
	if unix.Geteuid() == 0 {
		err = l.become()
	}
	var none [2]unix.CapUserData
	err = errors.Join(err,
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]),
		KeepDescriptors())
	if err != nil {
		return "give up privileges", err
	}
	if l.OwnSockets {
		if err := scopeSockets(); err != nil {
			return "close the host's abstract sockets", err
		}
	}
	if program := []byte(l.Filter); len(program) > 0 {
		filter := unix.SockFprog{Len: uint16(len(program) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(&program[0]))}
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&filter))); errno != 0 {
			return "filter system calls", errno
		}
	}
	return "enter " + l.Dir, unix.Chdir(l.Dir)
}

func (l *Launch) become() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return err
		}
	}
	return errors.Join(
		unix.Prctl(unix.PR_SET_SECUREBITS, noRootLocked, 0, 0, 0),
		syscall.Setgroups(l.Groups),
		syscall.Setresgid(l.GID, l.GID, l.GID),
		syscall.Setresuid(l.UID, l.UID, l.UID))
}

// KeepDescriptors keeps every descriptor but the first three from any child.
func KeepDescriptors() error { return unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) }

// CanScopeSockets reports whether Launch.OwnSockets works, as it does with Landlock from Linux 6.12.
func CanScopeSockets() bool {
	const withScopes = 6
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && version >= withScopes
}

func scopeSockets() error {
	rules := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&rules)), unsafe.Sizeof(rules), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(fd))
	if _, _, errno = unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
