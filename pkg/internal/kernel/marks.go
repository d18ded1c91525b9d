package kernel

import (
	"crypto/rand"
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"
)

// A FileID tells a file from every other during one boot.
type FileID struct {
	Inode, Subvolume   uint64
	Device, Generation uint32
}

func (id FileID) raw() handoffFileId {
	return handoffFileId{Inode: id.Inode, Subvolume: id.Subvolume, Device: id.Device, Generation: id.Generation}
}

func (id *handoffFileId) id() FileID { return FileID{id.Inode, id.Subvolume, id.Device, id.Generation} }

// Device returns a device's number as the kernel itself writes it.
func Device(major, minor int) uint32 { return uint32(major<<20 | minor) }

// A Mark is the kernel's record of a file. With no more than its ID, the file is unmarked.
type Mark struct {
	ID        FileID
	InForce   bool
	Approved  bool
	Folder    bool   // it was moved, and stands for the files below it
	Writes    uint32 // changes whenever a task may have changed the file
	Task      uint32
	WrittenAt uint32 // seconds on the boot clock, which wrap around for an earlier boot
	Guarded   Uses
	Refused   Uses
	Writers   int // descriptors and mappings that can still write
}

func (m *handoffMark) mark(id *handoffFileId) Mark {
	return Mark{
		ID: id.id(), InForce: m.Writes != m.Cleared, Approved: m.Approved != 0, Folder: m.Folder != 0, Writes: m.Writes,
		Task: m.Task, WrittenAt: m.WrittenAt, Guarded: Uses(m.GuardedUses), Refused: Uses(m.RefusedUses),
	}
}

func (m *Mark) raw() handoffMark {
	return handoffMark{
		Writes: m.Writes, Task: m.Task, WrittenAt: m.WrittenAt, GuardedUses: uint8(m.Guarded), RefusedUses: uint8(m.Refused),
		Approved: flag(m.Approved), Folder: flag(m.Folder),
	}
}

const tokenPrefix = 0x5ea1

func (h *Handoff) request(fd int, action handoffAction, m Mark) (handoffRequest, error) {
	var random [8]byte
	_, _ = rand.Read(random[:6]) // never fails
	token := tokenPrefix<<48 | binary.LittleEndian.Uint64(random[:])
	request := handoffRequest{Action: uint8(action), Mark: m.raw()}
	// Where the kernel may skip a program, it does not do so for long.
	for range 100 {
		if err := h.objects.Requests.Put(token, &request); err != nil {
			return request, err
		}
		_, callErr := unix.FcntlInt(uintptr(fd), unix.F_GETFL, int(token))
		if err := errors.Join(callErr, h.objects.Requests.LookupAndDelete(token, &request)); err != nil || request.Done != 0 {
			return request, err
		}
		if !h.BestEffort {
			break
		}
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 1e6}, nil)
	}
	return request, errors.New("the kernel did not run the handoff programs")
}

func (h *Handoff) change(fd int, action handoffAction, m Mark) (Mark, error) {
	answer, err := h.request(fd, action, m)
	m = answer.Mark.mark(&answer.Id)
	m.Writers = int(answer.Writers)
	return m, err
}

// Inspect returns the mark of an open file, of any type. O_PATH is enough.
func (h *Handoff) Inspect(fd int) (Mark, error) {
	return h.change(fd, handoffActionACTION_READ, Mark{})
}

// Track has the kernel watch an unmarked file as it does a marked one: its
// consumers seal it, and the host's changes to it are reported.
func (h *Handoff) Track(fd int) (Mark, error) { return h.change(fd, handoffActionACTION_TRACK, Mark{}) }

// Mark marks a file with the task, time and uses of another mark.
func (h *Handoff) Mark(fd int, like Mark) (Mark, error) {
	like.Folder = false
	m, err := h.change(fd, handoffActionACTION_MARK, like)
	if err == nil && !m.InForce && m.ID != (FileID{}) {
		err = errors.New("the kernel has no room for its mark")
	}
	return m, err
}

// Clear lifts a file's mark if its Writes are still as given, and returns the mark.
func (h *Handoff) Clear(fd int, writes uint32, approved bool) (Mark, error) {
	if approved {
		return h.change(fd, handoffActionACTION_APPROVE, Mark{Writes: writes})
	}
	return h.change(fd, handoffActionACTION_CLEAR, Mark{Writes: writes})
}

// FileSystem returns the device that an open file is on, and its UUID if it has one.
func (h *Handoff) FileSystem(fd int) (device uint32, uuid [16]byte, err error) {
	answer, err := h.request(fd, handoffActionACTION_READ, Mark{})
	return answer.Id.Device, answer.Uuid, err
}

// A Judgement says what use it is to read a file as one kind of config. Without a Kind it says that the daemon knows a program's content.
type Judgement struct {
	Kind   uint32
	Use    Uses // none if it is harmless
	Asked  bool // it is only a script to a program that a person has started
	Binary bool // no editor would save it
}

// SetJudgement holds until the file is next written.
func (h *Handoff) SetJudgement(m Mark, j Judgement) error {
	return h.objects.Judgements.Put(m.ID.raw(), &handoffJudgement{Writes: m.Writes, Kind: j.Kind, Use: uint8(j.Use), Asked: flag(j.Asked), Binary: flag(j.Binary)})
}

// IsHarmless reports whether a file has been judged so as a kind of config, and not written since.
func (h *Handoff) IsHarmless(m Mark, kind uint32) bool {
	var j handoffJudgement
	return h.objects.Judgements.Lookup(m.ID.raw(), &j) == nil && j.Writes == m.Writes && j.Kind == kind && j.Use == 0
}
