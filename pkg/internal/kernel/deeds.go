package kernel

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
)

// A Deed is a command that a task ran, or a file that one wrote or deleted.
type Deed struct {
	Task   uint32
	Reason event.Reason
	PID    uint32

	Parent    uint32
	Exe, Name string // the program; the file that was asked for, which may be its script
	Arguments string // each ends in NUL, but for a last one that is cut
	IsCut     bool

	Device uint32
	Path   string // from the root of that device's file system; empty for more files than are recorded
}

var acts = map[handoffAct]event.Reason{handoffActACT_RAN: event.ReasonRan, handoffActACT_WROTE: event.ReasonWrote, handoffActACT_DELETED: event.ReasonDeleted}

// Deeds opens their stream. It wakes no reader, so drain it now and then.
func (h *Handoff) Deeds() (*Ring[Deed], error) {
	return newRing(h.objects.Deeds, func(sample []byte) Deed {
		head, rest := decode[handoffDeed](sample)
		d := Deed{Task: head.Task, Reason: acts[handoffAct(head.Act)], PID: head.Pid}
		if d.Reason == event.ReasonRan {
			e, arguments := decode[handoffExecution](rest)
			d.Parent, d.Exe, d.Name = head.Parent, (*egressFilePath)(&e.Exe).String(), unix.ByteSliceToString(e.Name[:])
			d.Arguments, d.IsCut = string(arguments[:min(int(e.Size), len(arguments))]), int(e.Size) > len(arguments)
		} else if d.Device = head.File.Device; head.File.Complete != 0 {
			d.Path = pathOf(&head.File, rest)
		}
		return d
	})
}

// TakeUnrecorded returns, by task, how many commands have found the stream full since the last call.
func (h *Handoff) TakeUnrecorded() (map[uint32]uint64, error) {
	counts := map[uint32]uint64{}
	err := eachKey(h.objects.Unrecorded, func(task *uint32) { counts[*task] = 0 })
	for task := range counts {
		var count uint64
		if h.objects.Unrecorded.LookupAndDelete(task, &count) == nil {
			counts[task] = count
		}
	}
	return counts, err
}

// WriterOf returns the process of the command that last wrote a file, or 0 if that is forgotten.
func (h *Handoff) WriterOf(id FileID) uint32 {
	var command handoffCommand
	_ = h.objects.Writers.Lookup(id.raw(), &command) // then it stays zero
	return command.Pid
}

func pathOf(r *handoffJobRequest, text []byte) string {
	names := strings.Split(strings.TrimSuffix(string(text[:min(int(r.Size), len(text))]), "\x00"), "\x00")
	slices.Reverse(names)
	return "/" + strings.Join(names, "/")
}
