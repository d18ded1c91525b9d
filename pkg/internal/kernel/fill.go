package kernel

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"

	"github.com/cilium/ebpf"
)

// sharedMaps are those in which a task is refused once they are full. The tries of rules hold millions.
var sharedMaps = []string{"cgroups", "conns", "guarded_links", "hellos", "judgements", "learned", "memos"}

// EachFill counts the entries of the maps that tasks share. It reads them all, so it is slow.
func (k *Kernel) EachFill(visit func(name string, entries, capacity uint64)) (err error) {
	for _, name := range sharedMaps {
		m, failed := ebpf.LoadPinnedMap(filepath.Join(k.pins, name), nil)
		if errors.Is(failed, os.ErrNotExist) { // its programs are not loaded
			continue
		}
		var entries uint64
		if failed == nil {
			if entries, failed = countEntries(m); failed == nil {
				visit(name, entries, uint64(m.MaxEntries()))
			}
			failed = errors.Join(failed, m.Close())
		}
		err = errors.Join(err, failed)
	}
	return err
}

func countEntries(m *ebpf.Map) (entries uint64, err error) {
	const batch = 1024
	room := func(size uint32) any {
		return reflect.MakeSlice(reflect.SliceOf(reflect.ArrayOf(int(size), reflect.TypeFor[byte]())), batch, batch).Interface()
	}
	var cursor ebpf.MapBatchCursor
	for keys, values := room(m.KeySize()), room(m.ValueSize()); err == nil; {
		var n int
		n, err = m.BatchLookup(&cursor, keys, values, nil)
		entries += uint64(n)
	}
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		err = nil
	}
	return entries, err
}

// CheckPins says whether what is enforced would outlast the daemon.
func (k *Kernel) CheckPins() error {
	if _, err := os.Stat(filepath.Join(k.pins, "tasks")); err != nil {
		return errors.New("the maps in " + k.pins + " have been unpinned, so the next daemon cannot take over (end the tasks, and restart it)")
	}
	return nil
}

// Marks counts the marked files.
func (h *Handoff) Marks() uint64 {
	census, _ := h.census() // a lookup in an array
	return uint64(max(census.Marks, 0))
}
