package kernel

import (
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// IsGuarded reports whether any instance has its programs on a cgroup, or above it. In doubt, none has.
func IsGuarded(cgroupFD int) bool {
	attached, err := link.QueryPrograms(link.QueryOptions{Target: cgroupFD, Attach: ebpf.AttachCGroupInetEgress, QueryFlags: unix.BPF_F_QUERY_EFFECTIVE})
	return err == nil && slices.ContainsFunc(attached.Programs, func(each link.AttachedProgram) bool {
		program, err := ebpf.NewProgramFromID(each.ID)
		if err != nil {
			return false
		}
		defer program.Close()
		info, err := program.Info()
		return err == nil && strings.HasPrefix(info.Name, "sw_")
	})
}
