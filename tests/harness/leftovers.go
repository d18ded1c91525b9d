package harness

import (
	"fmt"
	"os"
	"path/filepath"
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

// Holdings counts what a daemon has that could grow with its tasks.
func (d *Daemon) Holdings(t testing.TB) map[string]int {
	t.Helper()
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.PID()))
	tasks, err2 := d.AllTasks(t.Context())
	Must(t, err, err2)
	cgroups, _ := filepath.Glob(CgroupMount() + "/" + d.Name() + "/task-*")
	held := map[string]int{"descriptors": len(descriptors), "tasks": len(tasks), "cgroups": len(cgroups)}
	records, _ := filepath.Glob(d.Pins() + "/records/*")
	pins, _ := filepath.Glob(d.Pins() + "/*")
	held["records"] = len(records)
	for _, path := range pins {
		m, err := ebpf.LoadPinnedMap(path, nil)
		if err != nil {
			continue // a folder
		}
		if m.Type() == ebpf.Hash || m.Type() == ebpf.LPMTrie || m.Type() == ebpf.SockHash {
			for key, _ := m.NextKeyBytes(nil); key != nil; key, _ = m.NextKeyBytes(key) {
				held["map "+filepath.Base(path)]++
			}
		}
		Must(t, m.Close())
	}
	return held
}
