package handoff

import (
	"cmp"
	"errors"
	"path"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

// forgotten stands for a writer of which no record is left. A node's first key is its self-test's.
const forgotten = 1

// eachOwned visits those of some files that are a user's.
func (g *Guard) eachOwned(user nofollow.User, paths [][]byte, visit func(int, *subject) error) error {
	if len(paths) > client.MaxMarks {
		return fault.Invalid.Errorf("a call takes at most %d files", client.MaxMarks)
	}
	if g.Kernel != nil {
		g.refresh("/")
	}
	err := user.Do(func() error {
		for i, name := range paths {
			f, err := nofollow.Open(string(name))
			if err != nil {
				continue
			}
			s := &subject{File: f}
			if s.mark, err = g.marks.inspect(f); err == nil && user.Owns(f) {
				err = visit(i, s)
			}
			if f.Close(); err != nil {
				return err
			}
		}
		return nil
	})
	return cmp.Or(g.Store.Damage(), err)
}

// Marks says who wrote some files, in a form that Restore takes.
func (g *Guard) Marks(user nofollow.User, paths [][]byte) ([]client.Mark, error) {
	marks, writers := make([]client.Mark, len(paths)), map[uint32]string{0: ""}
	return marks, g.eachOwned(user, paths, func(i int, s *subject) error {
		if _, known := writers[s.mark.Task]; !known {
			writers[s.mark.Task] = cmp.Or(g.Writer(s.mark.Task), new(event.Task)).ID
		}
		if marks[i].Task = writers[s.mark.Task]; s.mark.InForce {
			marks[i].Mark = uint64(s.mark.Task)<<16 | uint64(s.mark.Guarded)<<8 | uint64(s.mark.Refused)
		}
		return nil
	})
}

// Restore gives files that a snapshot has brought back the marks that they had then. It returns the task, if its record is left.
func (g *Guard) Restore(user nofollow.User, r client.Restoration) (task *event.Task, _ error) {
	paths := make([][]byte, len(r.Files))
	for i, f := range r.Files {
		paths[i] = f.Path
	}
	err := g.eachOwned(user, paths, func(i int, s *subject) error {
		f := r.Files[i]
		like := kernel.Mark{Task: uint32(f.Mark >> 16), Guarded: kernel.Uses(f.Mark >> 8), Refused: kernel.Uses(f.Mark)}
		if writer, known := state.In(g.Store).Writer(like.Task); !known || user.UID != 0 && int(writer.UID) != user.UID {
			like.Task = forgotten
		}
		switch {
		case r.AreDrafts && (g.Kernel == nil || f.Mark == 0): // a scan's marks go by path
			return nil
		case r.AreDrafts:
			return g.marks.set(s.File, like)
		case f.Mark != 0:
			g.notePlace(path.Dir(s.Path), false)
			s.match, task = g.match(s.Path, 0), cmp.Or(g.writerNamed(like.Task, r.Task), task)
			return g.markAndConsider(s, like)
		}
		writer := g.writerNamed(s.mark.Task, r.Task)
		if task = cmp.Or(writer, task); !s.mark.InForce || s.mark.Writers > 0 || writer == nil {
			return nil
		}
		if digest, _ := s.digest(maxHashed); digest == "" || digest != f.Digest { // then it stays marked
			return nil
		}
		_, err := g.marks.clear(s.File, s.mark, false)
		return err
	})
	if g.journal != nil {
		err = errors.Join(err, g.journal.Sync())
	}
	return task, errors.Join(err, g.Store.Sync(store.Patience))
}

func (g *Guard) writerNamed(key uint32, id string) *event.Task {
	if writer := g.Writer(key); key != 0 && writer != nil && writer.ID == id {
		return writer
	}
	return nil
}
