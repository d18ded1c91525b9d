package handoff

import (
	"time"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

// A marker holds the marks: the kernel, or else the store.
type marker interface {
	inspect(f *nofollow.File) (kernel.Mark, error)
	// set marks a file with the task, time and uses of another mark.
	set(f *nofollow.File, like kernel.Mark) error
	// clear lifts a mark unless the file has changed since it was inspected, and says whether it did.
	clear(f *nofollow.File, m kernel.Mark, approved bool) (bool, error)
	// setJudgement says what use it is to read the file as a kind of config. None is harmless.
	setJudgement(f *nofollow.File, m kernel.Mark, j kernel.Judgement) error
	// isHarmless reports whether that was said of it, and no task has written it since.
	isHarmless(m kernel.Mark, kind uint32) bool
	// track asks to hear when the host changes an unmarked file.
	track(f *nofollow.File)
	// watch asks to hear when a task writes a file of this name.
	watch(name string)
}

type kernelMarker struct{ *kernel.Handoff }

func (k kernelMarker) inspect(f *nofollow.File) (kernel.Mark, error) { return k.Inspect(f.FD) }

func (k kernelMarker) set(f *nofollow.File, like kernel.Mark) error {
	_, err := k.Mark(f.FD, like)
	return err
}

func (k kernelMarker) clear(f *nofollow.File, m kernel.Mark, approved bool) (bool, error) {
	m, err := k.Clear(f.FD, m.Writes, approved)
	return !m.InForce, err
}

func (k kernelMarker) setJudgement(_ *nofollow.File, m kernel.Mark, j kernel.Judgement) error {
	return k.SetJudgement(m, j)
}

func (k kernelMarker) isHarmless(m kernel.Mark, kind uint32) bool { return k.IsHarmless(m, kind) }

func (k kernelMarker) track(f *nofollow.File) {
	_, err := k.Track(f.FD)
	logError("track a config", err)
}

func (k kernelMarker) watch(name string) { logError("watch a name", k.WatchName(name)) }

// A scannedMark goes by its path, so a file that takes the place of a marked one is marked.
type scannedMark struct {
	Task     uint32      `json:"task"`
	Written  int64       `json:"written"` // Unix time
	Changed  int64       `json:"changed"` // the file's ctime in nanoseconds, as it was last seen
	Guarded  kernel.Uses `json:"guarded,omitempty"`
	Refused  kernel.Uses `json:"refused,omitempty"`
	Cleared  bool        `json:"cleared,omitempty"`
	Approved bool        `json:"approved,omitempty"`
	Harmless bool        `json:"harmless,omitempty"`
}

func (s scannedMark) mark() kernel.Mark {
	return kernel.Mark{
		InForce: !s.Cleared, Approved: s.Approved, Task: s.Task, Guarded: s.Guarded, Refused: s.Refused,
		WrittenAt: kernel.NowSeconds() - uint32(time.Now().Unix()-s.Written),
	}
}

type scanMarker struct{ store.Table[scannedMark] }

func (s scanMarker) inspect(f *nofollow.File) (kernel.Mark, error) {
	// A scan would have noted a task's change, so any other is the host's own.
	if mark, found := s.Get(f.Path); found && (mark.Changed == f.Changed().UnixNano() || !mark.Harmless && !mark.Cleared) {
		return mark.mark(), nil
	}
	return kernel.Mark{}, nil
}

func (s scanMarker) set(f *nofollow.File, like kernel.Mark) error {
	s.Put(f.Path, scannedMark{Task: like.Task, Written: f.Changed().Unix(), Changed: f.Changed().UnixNano(), Guarded: like.Guarded, Refused: like.Refused})
	return nil
}

func (s scanMarker) clear(f *nofollow.File, _ kernel.Mark, approved bool) (bool, error) {
	inspected := f.Changed()
	if err := f.Restat(); err != nil || !f.Changed().Equal(inspected) {
		return false, err
	}
	mark, _ := s.Get(f.Path)
	mark.Cleared, mark.Approved, mark.Changed = true, approved, inspected.UnixNano()
	s.Put(f.Path, mark)
	return true, nil
}

func (s scanMarker) setJudgement(f *nofollow.File, _ kernel.Mark, j kernel.Judgement) error {
	if mark, found := s.Get(f.Path); found {
		mark.Harmless, mark.Changed = j.Use == 0, f.Changed().UnixNano()
		s.Put(f.Path, mark)
	}
	return nil
}

func (scanMarker) isHarmless(kernel.Mark, uint32) bool { return false }
func (scanMarker) track(*nofollow.File)                {}
func (scanMarker) watch(string)                        {}
