package kernel

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// ErrFull means that every shard of marks is in use.
var ErrFull = errors.New("the node is at its limit of marked files")

func shardSize(quota uint32) uint32 { return max(2*quota, 1024) }

func (h *Handoff) census() (c handoffCensus, err error) {
	err = h.objects.Censuses.Lookup(uint32(0), &c)
	return c, err
}

func (h *Handoff) replan(change func(*handoffPlan) error) error {
	h.planning.Lock()
	defer h.planning.Unlock()
	var plan handoffPlan
	if err := h.objects.Plans.Lookup(uint32(0), &plan); err != nil {
		return err
	}
	err := change(&plan)
	return errors.Join(err, h.objects.Plans.Put(uint32(0), &plan))
}

func (h *Handoff) setQuota(quota uint32) error {
	return h.replan(func(plan *handoffPlan) error {
		first := plan.Quota == 0
		if plan.Quota = quota; !first {
			return nil
		}
		// The marks of a release that kept no census are counted once.
		plan.Room = int64(h.objects.Marks.MaxEntries())
		return eachMark(h.objects.Marks, func(Mark) { plan.Room-- })
	})
}

// MakeRoom adds shards until one more task could use its whole quota.
func (h *Handoff) MakeRoom() error {
	census, err := h.census()
	if err != nil {
		return err
	}
	return h.replan(func(plan *handoffPlan) error { return h.shelve(plan, census.Marks+int64(plan.Quota)) })
}

func (h *Handoff) shelve(plan *handoffPlan, needed int64) error {
	for ; plan.Room < needed; plan.Shards++ {
		if plan.Shards >= h.objects.Shelves.MaxEntries() {
			return ErrFull
		}
		first := h.objects.Marks
		shard, err := ebpf.NewMap(&ebpf.MapSpec{
			Name: "shard", Type: ebpf.Hash, KeySize: first.KeySize(), ValueSize: first.ValueSize(),
			MaxEntries: shardSize(plan.Quota), Flags: first.Flags(),
		})
		if err == nil {
			err = errors.Join(h.objects.Shelves.Put(plan.Shards, shard), shard.Close())
		}
		if err != nil {
			return fmt.Errorf("add a map of marks: %w", err)
		}
		plan.Room += int64(shardSize(plan.Quota))
	}
	return nil
}

// withShards calls use with every map of marks.
func (h *Handoff) withShards(use func([]*ebpf.Map) error) error {
	maps := []*ebpf.Map{h.objects.Marks}
	for i := range h.objects.Shelves.MaxEntries() {
		var shard *ebpf.Map
		if err := h.objects.Shelves.Lookup(i, &shard); errors.Is(err, ebpf.ErrKeyNotExist) {
			break
		} else if err != nil {
			return err
		}
		defer shard.Close()
		maps = append(maps, shard)
	}
	return use(maps)
}

func eachMark(m *ebpf.Map, visit func(Mark)) error {
	ids, marks := make([]handoffFileId, 4096), make([]handoffMark, 4096)
	for cursor := new(ebpf.MapBatchCursor); ; {
		n, err := m.BatchLookup(cursor, ids, marks, nil)
		for i := range n {
			visit(marks[i].mark(&ids[i]))
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// EachMark visits every mark, in force or not.
func (h *Handoff) EachMark(visit func(Mark)) error {
	return h.withShards(func(maps []*ebpf.Map) (err error) {
		for _, m := range maps {
			err = errors.Join(err, eachMark(m, visit))
		}
		return err
	})
}

// Restore puts stored marks back. A file that a task has written since keeps the mark that it has.
func (h *Handoff) Restore(marks []Mark) error {
	census, err := h.census()
	if err != nil {
		return err
	}
	return h.replan(func(plan *handoffPlan) error {
		full := h.shelve(plan, census.Marks+int64(len(marks)))
		return errors.Join(full, h.withShards(func(maps []*ebpf.Map) error {
			for _, m := range marks {
				if err := h.sieve.note(m.ID); err != nil {
					return err
				}
				added, err := restore(maps, m)
				if err != nil {
					return err
				}
				if added {
					plan.Room--
				}
				if group := groupOf(m.ID.Device); m.Folder {
					plan.Settled[group] = census.Moves[group] - 1
				}
			}
			return nil
		}))
	})
}

func restore(maps []*ebpf.Map, m Mark) (added bool, err error) {
	id, mark := m.ID.raw(), m.raw()
	if mark.Writes = 1; !m.InForce {
		mark.Cleared = 1
	}
	for _, shard := range maps {
		var present handoffMark
		if shard.Lookup(&id, &present) != nil {
			continue
		}
		if present.Writes == 0 { // only tracked
			err = shard.Update(&id, &mark, ebpf.UpdateExist)
		}
		return false, err
	}
	for _, shard := range maps {
		if err = shard.Update(&id, &mark, ebpf.UpdateNoExist); errors.Is(err, ebpf.ErrKeyExist) {
			return false, nil
		} else if !errors.Is(err, unix.E2BIG) {
			return err == nil, err
		}
	}
	return false, ErrFull
}

// Unload takes marks out of the kernel, and leaves no entry in the journal.
func (h *Handoff) Unload(marks []Mark) error {
	return h.replan(func(plan *handoffPlan) error {
		return h.withShards(func(maps []*ebpf.Map) error {
			for _, m := range marks {
				if slices.ContainsFunc(maps, func(shard *ebpf.Map) bool { return shard.Delete(m.ID.raw()) == nil }) {
					plan.Room++
				}
				_ = h.objects.Judgements.Delete(m.ID.raw()) // most have none
			}
			return nil
		})
	})
}

// Restored returns, by device, the file system whose stored marks it has been given.
func (h *Handoff) Restored() (map[uint32]uint64, error) {
	all := map[uint32]uint64{}
	var device uint32
	var system uint64
	entries := h.objects.Restored.Iterate()
	for entries.Next(&device, &system) {
		all[device] = system
	}
	return all, entries.Err()
}

// SetRestored changes what Restored returns. A system of 0 is none.
func (h *Handoff) SetRestored(device uint32, system uint64) error {
	if system == 0 {
		return remove(h.objects.Restored, device)
	}
	return h.objects.Restored.Put(device, system)
}

// Journal opens the stream of changes to marks. One that is gone has no Task.
// The stream wakes nobody, so Drain it.
func (h *Handoff) Journal() (*Ring[Mark], error) {
	return newRing(h.objects.Journal, func(sample []byte) Mark {
		entry, _ := decode[handoffEntry](sample)
		return entry.Mark.mark(&entry.Id)
	})
}

// Progress is how far the programs had come at some moment.
type Progress struct {
	Unjournaled uint64 // changes for which the journal had no room
	moves       [len(handoffCensus{}.Moves)]uint32
}

// Progress returns the programs' counts.
func (h *Handoff) Progress() (Progress, error) {
	census, err := h.census()
	return Progress{census.Unjournaled, census.Moves}, err
}

func groupOf(device uint32) uint32 { return (device + (device>>20)*7) % uint32(len(Progress{}.moves)) }

// Settle lets the programs stop looking for marked folders above each file that
// is opened. Of the folders that were moved by then, only those given still have a mark.
func (h *Handoff) Settle(then Progress, marked map[FileID]bool) error {
	return h.replan(func(plan *handoffPlan) error {
		before := plan.Settled
		plan.Settled = then.moves
		for id := range marked {
			group := groupOf(id.Device)
			plan.Settled[group] = before[group]
		}
		return nil
	})
}
