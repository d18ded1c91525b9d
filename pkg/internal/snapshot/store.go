package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

// The retention of each project's snapshots.
const (
	keptRuns = 10
	keptFor  = 14 * 24 * time.Hour
)

const format = 1

// A Daemon holds the marks. It is a client.Client.
type Daemon interface {
	Marks(ctx context.Context, paths []string) ([]client.Mark, error)
	RestoreMarks(ctx context.Context, r client.Restoration) error
}

// Progress says how far a snapshot has come with the files that it has to read.
type Progress struct {
	Files, FilesDone int
	Bytes, BytesDone int64
}

// A User is one whose snapshots are wanted.
type User struct {
	Home     string
	Daemon   Daemon
	Progress func(Progress)
}

func (u User) folder() string { return filepath.Join(u.Home, layout.UsersState, "snapshots") }

// A Store is one project's, and is locked.
type Store struct {
	User
	objects
	lock *os.File
}

// lockFolder returns EWOULDBLOCK if it is not to wait.
func lockFolder(path string, how int) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.Fd()), how)
	}
	if errors.Is(err, unix.EWOULDBLOCK) { // any other means that the file system has no locks
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (u User) open(folder string, how int) (*Store, error) {
	s := &Store{User: u, objects: objects{folder: filepath.Join(folder, "objects"), lists: map[digest][]*node{}}}
	if s.Progress == nil {
		s.Progress = func(Progress) {}
	}
	err := errors.Join(os.MkdirAll(s.objects.folder, 0o700), os.MkdirAll(s.runsFolder(), 0o700))
	if err == nil {
		s.lock, err = lockFolder(folder, unix.LOCK_EX|how)
	}
	if err != nil {
		return nil, err
	}
	if _, clean := os.Lstat(s.unsynced()); clean == nil {
		if err := s.collect(); err != nil {
			return nil, errors.Join(err, s.lock.Close())
		}
	}
	return s, nil
}

// with holds a store's lock for some work.
func (u User) with(folder string, how int, work func(*Store) error) error {
	s, err := u.open(folder, how)
	if err != nil {
		return err
	}
	return errors.Join(work(s), s.lock.Close())
}

func (s *Store) runsFolder() string { return filepath.Join(filepath.Dir(s.objects.folder), "runs") }

func (s *Store) isEmpty() bool { return len(runsIn(s.runsFolder())) == 0 }

// collect deletes the objects that no run needs.
func (s *Store) collect() error {
	var trees []*node
	for _, r := range runsIn(s.runsFolder()) {
		for _, d := range []digest{r.Before, r.After} {
			tree, err := s.tree(d)
			if trees = append(trees, tree); r.fault != nil && !errors.Is(r.fault, errDamaged) || err != nil && !errors.Is(err, errDamaged) {
				return errors.Join(r.fault, err)
			}
		}
	}
	return s.sweep(trees)
}

// expire applies the retention to all of a user's projects, but those that are busy.
func (u User) expire() (err error) {
	projects, _ := os.ReadDir(u.folder()) // then there is nothing to do
	for _, project := range projects {
		var old []*Run
		for i, r := range runsIn(filepath.Join(u.folder(), project.Name(), "runs")) {
			if (i >= keptRuns || time.Since(r.Taken) > keptFor || r.Task == "" && r.fault == nil) && !r.Running {
				old = append(old, r)
			}
		}
		if failed := u.remove(old, unix.LOCK_NB); !errors.Is(failed, unix.EWOULDBLOCK) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// remove takes runs of one store.
func (u User) remove(runs []*Run, how int) error {
	if len(runs) == 0 {
		return nil
	}
	return u.with(runs[0].store(), how, func(s *Store) (err error) {
		for _, r := range runs {
			held, busy := lockFolder(r.folder, unix.LOCK_EX|unix.LOCK_NB)
			if busy == nil {
				busy = errors.Join(os.RemoveAll(r.folder), held.Close())
			} else if errors.Is(busy, os.ErrNotExist) {
				continue
			}
			err = errors.Join(err, busy)
		}
		return errors.Join(err, s.collect())
	})
}

// Remove deletes the snapshots of some runs that have ended.
func (u User) Remove(runs []*Run) (err error) {
	stores := map[string][]*Run{}
	for _, r := range runs {
		if r.Running {
			return fmt.Errorf("task %s is still running", r.Task)
		}
		stores[r.store()] = append(stores[r.store()], r)
	}
	for _, runs := range stores {
		err = errors.Join(err, u.remove(runs, 0))
	}
	return err
}

// Runs returns all that have snapshots, the newest first.
func (u User) Runs() (all []*Run) {
	projects, _ := os.ReadDir(u.folder()) // then there are none
	for _, project := range projects {
		all = append(all, runsIn(filepath.Join(u.folder(), project.Name(), "runs"))...)
	}
	slices.SortFunc(all, func(a, b *Run) int { return b.Taken.Compare(a.Taken) })
	return all
}

// Size returns the room that the user's snapshots take, or would without reflinks.
func (u User) Size() (size uint64) {
	_ = filepath.WalkDir(u.folder(), func(_ string, entry fs.DirEntry, err error) error { // what cannot be read is passed over
		if err == nil {
			if info, err := entry.Info(); err == nil {
				size += uint64(info.Size())
			}
		}
		return nil
	})
	return size
}
