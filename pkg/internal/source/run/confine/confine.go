// Package confine has the filter of system calls, which refuses what no build needs.
package confine

import (
	"encoding/binary"
	"math"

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

// Filter returns it as the kernel takes it.
func Filter() ([]byte, error) {
	own, err := arch.GetInfo("")
	if err != nil {
		return nil, err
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
			return nil, err
		}
		program = append(program, part[:len(part)-1]...)
	}
	raw, err := bpf.Assemble(append(program, bpf.RetConstant{Val: uint32(seccomp.ActionAllow)}))
	if err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.NativeEndian, raw)
}
