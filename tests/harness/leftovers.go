package harness

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf"
)

// LastMap returns the newest BPF map's ID.
func LastMap() (last ebpf.MapID) {
	for id, err := ebpf.MapGetNextID(0); err == nil; id, err = ebpf.MapGetNextID(id) {
		last = id
	}
	return last
}

// ProgramsAndMaps lists Seamwall's programs in the kernel, and says if there is any map past one. It is for a guest.
func ProgramsAndMaps(t testing.TB, before ebpf.MapID) (found string) {
	t.Helper()
	for id, err := ebpf.ProgramGetNextID(0); err == nil; id, err = ebpf.ProgramGetNextID(id) {
		if program, err := ebpf.NewProgramFromID(id); err == nil {
			info, err := program.Info()
			if Must(t, err, program.Close()); strings.HasPrefix(info.Name, "sw_") {
				found += info.Name + "\n"
			}
		}
	}
	if LastMap() > before {
		found += "a map\n"
	}
	return found
}
