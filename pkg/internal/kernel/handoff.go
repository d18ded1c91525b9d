package kernel

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
)

// Uses is a set of ways in which the host can run a file.
type Uses uint8

// The members of Uses.
const (
	UseExec    = Uses(handoffUseUSE_EXEC)
	UseLibrary = Uses(handoffUseUSE_LIBRARY)
)

const inspectCommand = 0x5ea1

// Handoff is a handle on the programs that mark files and guard their use.
type Handoff struct {
	objects handoffObjects
	links   string
	// Inherited says that the marks are those of an earlier daemon.
	Inherited bool
}

// OpenHandoff loads and attaches the handoff programs. Whether they fire is for
// a self-test to find out: without the bpf LSM they attach and do nothing.
func (k *Kernel) OpenHandoff() (*Handoff, error) {
	spec, err := loadHandoff()
	if err != nil {
		return nil, err
	}
	types := btf.NewCache()
	hasIdmap, err := setattrHasIdmap(types)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		spec.Variables[handoffVarSetattrHasIdmap].Set(hasIdmap),
		spec.Variables[handoffVarInspectCommand].Set(uint32(inspectCommand)))
	if err != nil {
		return nil, err
	}

	h := &Handoff{links: filepath.Join(k.pins, "links")}
	_, err = os.Stat(h.links)
	h.Inherited = err == nil
	if err = k.load(spec, &h.objects, types); err == nil {
		if err = h.attach(); err != nil {
			_ = h.Close()
		}
	}
	if err != nil {
		if !h.Inherited {
			err = errors.Join(err, k.RemoveHandoff())
		}
		return nil, err
	}
	return h, nil
}

func setattrHasIdmap(types *btf.Cache) (bool, error) {
	kernel, err := types.Kernel()
	if err != nil {
		return false, err
	}
	var hook *btf.Func
	if err := kernel.TypeByName("bpf_lsm_inode_setattr", &hook); err != nil {
		return false, errors.New("this kernel was built without CONFIG_BPF_LSM")
	}
	prototype, ok := hook.Type.(*btf.FuncProto)
	return ok && len(prototype.Params) == 3, nil
}

// attach pins a link for each program. Such links cannot be updated, so the new
// one is attached before the rename that lets go of the old.
func (h *Handoff) attach() error {
	if err := os.MkdirAll(h.links, 0o700); err != nil {
		return err
	}
	p := &h.objects
	// The exit programs come first, to take back what the hooks after them mark.
	for _, hook := range []struct {
		name    string
		program *ebpf.Program
	}{
		{"renamed", p.SwRenamed}, {"linked", p.SwLinked}, {"changed", p.SwChanged},
		{"rename", p.SwRename}, {"link", p.SwLink}, {"setattr", p.SwSetattr},
		{"open", p.SwOpen}, {"exec", p.SwExec}, {"mmap", p.SwMmap}, {"mprotect", p.SwMprotect},
		{"free", p.SwFree}, {"inspect", p.SwInspect},
	} {
		var l link.Link
		var err error
		if hook.program.Type() == ebpf.LSM {
			l, err = link.AttachLSM(link.LSMOptions{Program: hook.program})
		} else {
			l, err = link.AttachTracing(link.TracingOptions{Program: hook.program})
		}
		if err != nil {
			return fmt.Errorf("attach the %s hook: %w", hook.name, err)
		}
		path := filepath.Join(h.links, hook.name)
		_ = os.Remove(path + "-new") // left by a daemon that died here
		if err := errors.Join(l.Pin(path+"-new"), os.Rename(path+"-new", path), l.Close()); err != nil {
			return err
		}
	}
	return nil
}

// RemoveHandoff detaches the handoff programs and drops their marks.
func (k *Kernel) RemoveHandoff() error {
	var err error
	for _, pin := range []string{
		"links", handoffMapMarks, handoffMapCgroups, handoffMapChanges, handoffMapHandoffs, handoffMapHandoffsLost, handoffMapInspections,
	} {
		err = errors.Join(err, os.RemoveAll(filepath.Join(k.pins, pin)))
	}
	return err
}

// Close releases the handle. The programs stay attached.
func (h *Handoff) Close() error { return h.objects.Close() }

// AddCgroup has writes from a cgroup, and all below it, marked as a task's.
func (h *Handoff) AddCgroup(cgroupID uint64, task uint32) error {
	return h.objects.Cgroups.Put(cgroupID, task)
}

// RemoveCgroup undoes AddCgroup. The marks stay.
func (h *Handoff) RemoveCgroup(cgroupID uint64) error { return remove(h.objects.Cgroups, cgroupID) }

// An Attempt is a host process's use of a marked file or, if Use is 0, a
// task's write for whose mark there was no room.
type Attempt struct {
	Task    uint32
	Use     Uses
	Refused bool
	Process *event.Process
	Path    string
}

// Attempts opens the stream of attempts.
func (h *Handoff) Attempts() (*Ring[Attempt], error) {
	return newRing(h.objects.Handoffs, func(r *handoffHandoff) Attempt {
		process := egressProcess{Pid: r.Consumer.Pid, Exe: egressFilePath(r.Consumer.Exe)}
		return Attempt{r.Task, Uses(r.Use), r.Refused != 0, process.process(), (*egressFilePath)(&r.Path).String()}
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

// A Mark is the kernel's record of a file. Its zero value is an unmarked file.
type Mark struct {
	InForce   bool
	Approved  bool
	Writes    uint32 // changes whenever a task may have changed the file
	Task      uint32
	WrittenAt uint32 // seconds on the boot clock
	Guarded   Uses
	Refused   Uses
	Writers   int // descriptors and mappings that can still write
}

// Inspect returns the mark of an open file.
func (h *Handoff) Inspect(f *os.File) (Mark, error) { return h.Clear(f, 0) }

// Clear lifts a file's mark if its Writes are still as given, and returns the mark.
func (h *Handoff) Clear(f *os.File, writes uint32) (Mark, error) {
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	token := binary.NativeEndian.Uint64(random[:])
	request := handoffInspection{Clear: writes}
	if err := h.objects.Inspections.Put(token, &request); err != nil {
		return Mark{}, err
	}
	_, _ = unix.FcntlInt(f.Fd(), inspectCommand, int(token)) // EINVAL, after the hook has run
	if err := h.objects.Inspections.LookupAndDelete(token, &request); err != nil {
		return Mark{}, err
	}
	if request.Done == 0 {
		return Mark{}, errors.New("the kernel did not run the handoff programs")
	}
	m := request.Mark
	return Mark{
		InForce: m.Writes != m.Cleared, Approved: m.Approved != 0, Writes: m.Writes, Task: m.Task, WrittenAt: m.WrittenAt,
		Guarded: Uses(m.GuardedUses), Refused: Uses(m.RefusedUses), Writers: int(request.Writers),
	}, nil
}
