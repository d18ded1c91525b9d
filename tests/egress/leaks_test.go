package egress

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// holdings counts what a daemon has that could grow with its tasks.
func holdings(t *testing.T, d *h.Daemon) map[string]int {
	t.Helper()
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.PID()))
	tasks, err2 := d.AllTasks(t.Context())
	h.Must(t, err, err2)
	cgroups, _ := filepath.Glob(h.CgroupMount() + "/" + d.Name() + "/task-*")
	held := map[string]int{"descriptors": len(descriptors), "tasks": len(tasks), "cgroups": len(cgroups)}
	own, _ := filepath.Glob(d.State + "/bpf/*/*")
	system, _ := filepath.Glob("/sys/fs/bpf/" + d.Name() + "/*/*")
	for _, path := range append(own, system...) {
		m, err := ebpf.LoadPinnedMap(path, nil)
		if err != nil {
			continue // a link
		}
		if m.Type() == ebpf.Hash || m.Type() == ebpf.LPMTrie || m.Type() == ebpf.SockHash {
			for key, _ := m.NextKeyBytes(nil); key != nil; key, _ = m.NextKeyBytes(key) {
				held["map "+filepath.Base(path)]++
			}
		}
		h.Must(t, m.Close())
	}
	return held
}

func TestEndedTasksLeaveNothing(t *testing.T) {
	daemon := h.NewDaemon(t).Start(t)
	comeAndGo := func(t *testing.T) {
		task := daemon.Task(t, "{egress: {allow: ok.test}}")
		address := at(resolve(t, task, bed.V4, "ok.test"), 443)
		h.Must(t, get(secure(dial(t, task, "tcp", address), "ok.test"), "ok.test"))
		wantErrno(t, tryEcho(task, "tcp", otherAt7), unix.EPERM)
		_, err := dial(t, task, "tcp", address).Write([]byte{22, 3, 1}) // a hello that is never finished
		h.Must(t, err)
	}
	idle := holdings(t, daemon)
	if idle["map listeners"] == 0 {
		t.Fatalf("the maps were not found: %v", idle)
	}
	for range h.Size(3, 30, 1000) {
		t.Run("task", comeAndGo)
	}
	idle["descriptors"] += 24 // for the log, and what links need
	h.Eventually(t, func() (err error) {
		for what, count := range holdings(t, daemon) {
			err = errors.Join(err, h.Unless(count <= idle[what], fmt.Sprintf("%s: %d, from %d", what, count, idle[what])))
		}
		return err
	})
	if left := daemon.Goroutines(t); left > 40 {
		t.Errorf("%d goroutines are left", left)
	}
}
