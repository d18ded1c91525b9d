// Package confine takes from a thread, and from all that it becomes or starts, what no build needs.
package confine

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func failWith(errno unix.Errno) seccomp.Action { return seccomp.ActionErrno | seccomp.Action(errno) }

func isNone(argument uint32, values ...uint64) (all seccomp.ArgumentConditions) {
	for _, value := range values {
		all = append(all, seccomp.Condition{Argument: argument, Operation: seccomp.NotEqual, Value: value})
	}
	return all
}

// isInt compares only the half of an argument that the kernel reads.
func isInt(argument uint32, value uint64) seccomp.ArgumentConditions {
	all := seccomp.ArgumentConditions{{Argument: argument, Operation: seccomp.BitsNotSet, Value: ^value & math.MaxUint32}}
	for bit := uint64(1); bit <= value; bit <<= 1 {
		if value&bit != 0 {
			all = append(all, seccomp.Condition{Argument: argument, Operation: seccomp.BitsSet, Value: bit})
		}
	}
	return all
}

func when(name string, errno unix.Errno, conditions seccomp.ArgumentConditions) seccomp.SyscallGroup {
	return seccomp.SyscallGroup{Action: failWith(errno), NamesWithCondtions: []seccomp.NameWithConditions{{Name: name, Conditions: conditions}}}
}

// Namespaces, mounts and ptrace are left, since agents' own sandboxes and debuggers need them.
func refusals() []seccomp.SyscallGroup {
	otherFamily := isNone(0, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK)
	return []seccomp.SyscallGroup{
		// Programs take this for an older kernel, and go on without. A ring could make any socket.
		{Action: failWith(unix.ENOSYS), Names: []string{"add_key", "keyctl", "request_key", "io_uring_setup", "io_uring_enter", "io_uring_register"}},
		{Action: failWith(unix.EPERM), Names: []string{
			"bpf", "perf_event_open", "userfaultfd", "open_by_handle_at", "fanotify_init", "syslog", "acct", "quotactl", "swapon", "swapoff",
			"init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot",
		}},
		when("socket", unix.EAFNOSUPPORT, otherFamily),
		when("socketpair", unix.EAFNOSUPPORT, otherFamily),
		when("socket", unix.EPROTONOSUPPORT, append(isInt(0, unix.AF_NETLINK), isNone(2, unix.NETLINK_ROUTE, unix.NETLINK_SOCK_DIAG, unix.NETLINK_KOBJECT_UEVENT)...)),
		when("ioctl", unix.EPERM, isInt(1, unix.TIOCSTI)),
		when("ioctl", unix.EPERM, isInt(1, unix.TIOCLINUX)),
	}
}

// Calls filters the thread's system calls. It needs no_new_privs.
func Calls() error {
	own, err := arch.GetInfo("")
	if err != nil {
		return err
	}
	// The library would let every call of a 32-bit program through.
	const archOffset = 4
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: archOffset, Size: 4}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(own.ID), SkipTrue: 1}, bpf.RetConstant{Val: uint32(seccomp.ActionKillProcess)},
	}
	// Each group falls through to the next, which loads the call's number again. Within one policy, the library does not.
	for _, group := range refusals() {
		part, err := (&seccomp.Policy{DefaultAction: seccomp.ActionAllow, Syscalls: []seccomp.SyscallGroup{group}}).Assemble()
		if err != nil {
			return err
		}
		program = append(program, part[:len(part)-1]...)
	}
	raw, err := bpf.Assemble(append(program, bpf.RetConstant{Val: uint32(seccomp.ActionAllow)}))
	if err != nil {
		return err
	}
	filter := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return fmt.Errorf("filter system calls: %w", errno)
	}
	return nil
}

// CanScopeSockets reports whether AbstractSockets works, as it does with Landlock from Linux 6.12.
func CanScopeSockets() bool {
	const withScopes = 6
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && version >= withScopes
}

// AbstractSockets keeps the thread from those that were made outside. They have no path that a mount could cover.
func AbstractSockets() error {
	rules := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&rules)), unsafe.Sizeof(rules), 0)
	if errno == 0 {
		_, _, errno = unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0)
		_ = unix.Close(int(fd))
	}
	if errno != 0 {
		return errors.Join(errors.New("close the host's abstract sockets"), errno)
	}
	return nil
}
