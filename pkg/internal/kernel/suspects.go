package kernel

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"
)

// A Suspect is a file of the host's that may hold a task's content.
type Suspect struct {
	Writes uint32
	Writer string // the title of the process
	// Tainted says that the writer had read what awaits review. Carried says that it is a program that Carries.
	Tainted, Carried bool
	// Edited has a task if the writer had read a file of that task's, and moved it away from this name.
	Edited Mark
}

// Unjudged returns a suspect that has been written since it was last acquitted.
func (h *Handoff) Unjudged(id FileID) (Suspect, bool) {
	var s handoffSuspect
	var judged uint32
	if h.objects.Suspects.Lookup(id.raw(), &s) != nil || h.objects.Acquittals.Lookup(id.raw(), &judged) == nil && judged == s.Writes {
		return Suspect{}, false
	}
	edited := Mark{Task: s.Edited.Task, Guarded: Uses(s.Edited.GuardedUses), Refused: Uses(s.Edited.RefusedUses), WrittenAt: NowSeconds()}
	return Suspect{s.Writes, unix.ByteSliceToString(s.Writer[:]), s.Tainted != 0, s.Carried != 0, edited}, true
}

// Acquit says that a suspect has been judged, as it was at that count of writes.
func (h *Handoff) Acquit(id FileID, s Suspect) error {
	return h.objects.Acquittals.Put(id.raw(), s.Writes)
}

// ForgetAcquitted makes room for new suspects, once half of it is taken. Those that go no longer taint their readers.
func (h *Handoff) ForgetAcquitted(regardless bool) error {
	if entries, err := countEntries(h.objects.Acquittals); err != nil || !regardless && entries < uint64(h.objects.Acquittals.MaxEntries()/2) {
		return err
	}
	var failed error
	err := removeWhere(h.objects.Acquittals, func(id *handoffFileId) bool {
		if _, unjudged := h.Unjudged(id.id()); !unjudged {
			failed = errors.Join(failed, remove(h.objects.Suspects, id))
		}
		return true
	})
	return errors.Join(err, failed)
}

// A Likeness is all that the kernel can tell of content without reading it: a size, a kind of config, or a name.
type Likeness struct {
	Size int64
	Kind uint32
	name [8]byte
}

// Named returns the likeness of the files whose names begin with the same seven bytes.
func Named(name string) (l Likeness) {
	copy(l.name[:7], name)
	return l
}

func (l Likeness) key() uint64 {
	if l.Kind != 0 {
		return 1<<63 | uint64(l.Kind)
	}
	if name := binary.LittleEndian.Uint64(l.name[:]); name != 0 {
		return 1<<62 | name
	}
	return uint64(l.Size)
}

// Await has unjudged suspects with a likeness treated as if they had a mark. For a config,
// that is those whose writer has read one of its kind or, with carried, is a program that Carries.
// For a name, it is those whose writer has read what awaits review, and that do not have the spared size.
func (h *Handoff) Await(l Likeness, like Mark, carried bool, spared int64) error {
	value := handoffAwaited{Task: like.Task, GuardedUses: uint8(like.Guarded), RefusedUses: uint8(like.Refused), Carried: flag(carried), Spared: uint32(spared)}
	return h.objects.Awaits.Put(l.key(), &value)
}

// StopAwaiting undoes Await.
func (h *Handoff) StopAwaiting(l Likeness) error { return remove(h.objects.Awaits, l.key()) }

// AwaitOnly undoes Await for all but some.
func (h *Handoff) AwaitOnly(kept []Likeness) error {
	keys := map[uint64]bool{}
	for _, l := range kept {
		keys[l.key()] = true
	}
	return removeWhere(h.objects.Awaits, func(key *uint64) bool { return !keys[*key] })
}

// BeVigilant says whether files become suspects.
func (h *Handoff) BeVigilant(on bool) error {
	if err := h.objects.Vigils.Put(handoffVigilVIGIL_AWAITING, uint32(flag(on))); err != nil || on {
		return err
	}
	return h.ForgetAcquitted(true)
}

// AddWorkspace names a folder within which the links that tasks make may lead the host's writes.
func (h *Handoff) AddWorkspace(folder FileID) error {
	return h.objects.Workspaces.Put(folder.raw(), uint8(1))
}
