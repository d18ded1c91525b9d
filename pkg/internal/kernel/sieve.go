package kernel

import (
	"errors"

	"github.com/cilium/ebpf"
)

// A sieve tells the programs which files certainly have no mark. bpf/handoff/marks.h describes it.
type sieve struct{ *ebpf.Memory }

// openSieve is for programs that are attached, and so note each new mark themselves.
func (h *Handoff) openSieve() (err error) {
	if h.sieve.Memory, err = h.objects.Sieve.Memory(); err != nil {
		return err
	}
	if failed := h.EachMark(func(m Mark) { err = errors.Join(err, h.sieve.note(m.ID)) }); failed != nil || err != nil {
		return errors.Join(failed, err)
	}
	return h.sieve.set(uint64(len(handoffSieve{}.Seen)))
}

// note comes before the file is given a mark.
func (s sieve) note(id FileID) error {
	return s.set((id.Inode + uint64(id.Device)*sieveStride) % uint64(len(handoffSieve{}.Seen)))
}

const sieveStride = 0x9e3779b1

func (s sieve) set(at uint64) error {
	_, err := s.WriteAt([]byte{1}, int64(at))
	return err
}
