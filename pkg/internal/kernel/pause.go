package kernel

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Node is the key of the pause that holds for every task.
const Node = 0

// A Pause says until which second on the boot clock each guard only audits.
type Pause struct{ Egress, Handoff uint32 }

// Exempt keeps a task's files and sockets guarded while the node is paused.
var Exempt = Pause{Handoff: 1}

// Pauses is a handle on the emergency switch. It needs no programs, and so no daemon.
type Pauses struct{ pauses, tasks *ebpf.Map }

// OpenPauses fails with os.ErrNotExist if nothing is pinned in dir.
func OpenPauses(dir string) (*Pauses, error) {
	if err := checkClock(); err != nil {
		return nil, err
	}
	pins := filepath.Join(dir, layoutVersion)
	tasks, err := ebpf.LoadPinnedMap(filepath.Join(pins, egressMapTasks), nil)
	if errors.Is(err, unix.EINVAL) { // no BPF file system there
		err = os.ErrNotExist
	}
	if err != nil {
		return nil, err
	}
	pauses, err := ebpf.LoadPinnedMap(filepath.Join(pins, egressMapPauses), nil)
	if err != nil {
		return nil, errors.Join(err, tasks.Close())
	}
	return &Pauses{pauses, tasks}, nil
}

// Close releases the handle. The pauses go on.
func (p *Pauses) Close() error { return errors.Join(p.pauses.Close(), p.tasks.Close()) }

// Own returns the pause that was set for a key.
func (p *Pauses) Own(key uint32) Pause {
	var pause egressPause
	_ = p.pauses.Lookup(key, &pause) // absent for most
	return Pause{pause.EgressUntil, pause.HandoffUntil}
}

// Of returns the pause that holds for a task: the longer of its own and the node's.
func (p *Pauses) Of(task uint32) Pause {
	own, node := p.Own(task), p.Own(Node)
	return Pause{max(own.Egress, node.Egress), max(own.Handoff, node.Handoff)}
}

// Keys returns the keys that have a pause, over or not.
func (p *Pauses) Keys() (keys []uint32, err error) {
	var key uint32
	entries := p.pauses.Iterate()
	for entries.Next(&key, new(egressPause)) {
		keys = append(keys, key)
	}
	return keys, entries.Err()
}

// Set changes a key's pause. The handoff programs heed it at once, and the egress
// programs once the task is set again, or after Apply.
func (p *Pauses) Set(key uint32, pause Pause) error {
	if pause == (Pause{}) {
		return remove(p.pauses, key)
	}
	return p.pauses.Put(key, &egressPause{EgressUntil: pause.Egress, HandoffUntil: pause.Handoff})
}

// Apply brings the tasks up to date where no daemon can.
func (p *Pauses) Apply() error {
	for slot := range p.tasks.MaxEntries() {
		var task egressTask
		if err := p.tasks.Lookup(slot, &task); err != nil {
			return err
		}
		// As in SetTask.
		if until := max(p.Of(task.Key).Egress, min(task.PausedUntil, 1)); task.Key != 0 && task.Deadline != CutOff && until != task.PausedUntil {
			task.PausedUntil = until
			if err := p.tasks.Put(slot, &task); err != nil {
				return err
			}
		}
	}
	return nil
}

// StopHandovers has the programs act as if no daemon ran, until one says that it does.
func StopHandovers(dir string) error {
	listeners, err := ebpf.LoadPinnedMap(filepath.Join(dir, layoutVersion, egressMapListeners), nil)
	if err != nil {
		return err
	}
	defer listeners.Close()
	return remove(listeners, uint64(heartbeat))
}
