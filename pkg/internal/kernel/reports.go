package kernel

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
)

// Cause says why an attempt was refused, or would have been.
type Cause uint8

// The causes. From CauseSealed on, the attempt is a task's own.
const (
	CauseMarked     = Cause(handoffCauseCAUSE_MARKED)
	CauseUnjudged   = Cause(handoffCauseCAUSE_UNJUDGED)
	CauseLink       = Cause(handoffCauseCAUSE_LINK)
	CauseFolder     = Cause(handoffCauseCAUSE_FOLDER)
	CauseSealed     = Cause(handoffCauseCAUSE_SEALED)
	CauseQuota      = Cause(handoffCauseCAUSE_QUOTA)
	CauseFull       = Cause(handoffCauseCAUSE_FULL)
	CauseShared     = Cause(handoffCauseCAUSE_SHARED)
	CauseSocket     = Cause(handoffCauseCAUSE_SOCKET)
	CauseRenumbered = Cause(handoffCauseCAUSE_RENUMBERED)
	CauseSuspect    = Cause(handoffCauseCAUSE_SUSPECT)   // it has yet to be judged, and is like what awaits review
	CauseLeadsOut   = Cause(handoffCauseCAUSE_LEADS_OUT) // it is a link that leads a write out of its workspace
)

// IsHosts reports whether the attempt was a host process's, rather than a task's.
func (c Cause) IsHosts() bool { return c < CauseSealed || c > CauseRenumbered }

// An Attempt is something that the handoff programs refused, or would have.
type Attempt struct {
	Task    uint32
	Other   uint32 // the task that touched a shared file
	Use     Uses
	Cause   Cause
	Refused bool
	Process *event.Process
	Path    string // as the process's mounts have it; an abstract socket's begins with @
	ID      FileID
	Kind    uint32 // of config
	At      uint64 // on the boot clock
	// Terminal is the kernel's name for the process's, such as pts3, or empty.
	Terminal       string
	TerminalDevice uint32 // of the file system that a pseudo-terminal is on
}

// Attempts opens the stream of attempts.
func (h *Handoff) Attempts() (*Ring[Attempt], error) {
	return newRing(h.objects.Handoffs, func(sample []byte) Attempt {
		r, _ := decode[handoffHandoff](sample)
		process := egressProcess{Pid: r.Consumer.Pid, Exe: egressFilePath(r.Consumer.Exe)}
		a := Attempt{
			Task: r.Task, Other: r.Other, Use: Uses(r.Use), Cause: Cause(r.Cause), Refused: r.Refused != 0,
			Process: process.process(), Path: (*egressFilePath)(&r.Path).String(), ID: r.Id.id(), Kind: r.Kind,
			At: r.At, Terminal: unix.ByteSliceToString(r.Terminal[:]), TerminalDevice: r.TerminalDevice,
		}
		const abstract = 2
		if r.Path.Complete == abstract {
			a.Path = "@" + string(r.Path.Names[:r.Path.Size])
		}
		return a
	})
}

// TakeLost returns how many attempts have found the stream full since the last
// call. Entry 0 is the programs' count, and entry 1 how much of it was taken.
func (h *Handoff) TakeLost() (uint64, error) {
	var lost, taken uint64
	counts := h.objects.HandoffsLost
	if err := errors.Join(counts.Lookup(uint32(0), &lost), counts.Lookup(uint32(1), &taken)); err != nil || lost == taken {
		return 0, err
	}
	return lost - taken, counts.Put(uint32(1), lost)
}

// Job says why the daemon should look at a file.
type Job uint8

// The jobs.
const (
	JobWritten   = Job(handoffJobJOB_WRITTEN)    // it needs judging, or its files need marks
	JobHostWrote = Job(handoffJobJOB_HOST_WROTE) // it may be a new baseline
	JobElsewhere = Job(handoffJobJOB_ELSEWHERE)  // a task writes in this folder
	JobSuspect   = Job(handoffJobJOB_SUSPECT)    // the host may have put a task's content there
)

// A Request asks the daemon to look at a file.
type Request struct {
	ID     FileID
	Task   uint32
	Job    Job
	Kind   uint32 // of config to read it as, whatever its name; or 0
	Device uint32
	Path   string // from the root of that device's file system
}

// Requests opens the stream of requests. Until Answer is called for a file,
// more writes to it send no other.
func (h *Handoff) Requests() (*Ring[Request], error) {
	if err := removeWhere(h.objects.Summoned, func(*handoffFileId) bool { return true }); err != nil {
		return nil, err
	}
	return newRing(h.objects.Summonses, func(sample []byte) Request {
		s, text := decode[handoffJobRequest](sample)
		return Request{s.Id.id(), s.Task, Job(s.Job), s.Kind, s.Device, pathOf(&s, text)}
	})
}

// Answer says that a file is about to be looked at.
func (h *Handoff) Answer(id FileID) error { return remove(h.objects.Summoned, id.raw()) }
