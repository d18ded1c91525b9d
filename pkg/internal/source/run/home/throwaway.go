package home

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

// A Throwaway is a folder for one run's copies. It stands in for the user's home folder when the task's is opened.
type Throwaway struct {
	Path string // with no links
	lock *os.File
}

func throwawaysOf(realHome string) string {
	return filepath.Join(realHome, layout.UsersState, "ephemeral")
}

func lockThrowaway(path string) (*Throwaway, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errors.Join(err, f.Close())
	}
	return &Throwaway{path, f}, nil
}

// NewThrowaway makes one on the user's own disk.
func NewThrowaway(realHome string) (*Throwaway, error) {
	if _, err := os.Stat(realHome); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(throwawaysOf(realHome), 0o700); err != nil {
		return nil, err
	}
	path, err := os.MkdirTemp(throwawaysOf(realHome), "")
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	return lockThrowaway(path)
}

// RemoveAbandoned deletes those of runs that were killed.
func RemoveAbandoned(realHome string) {
	entries, _ := os.ReadDir(throwawaysOf(realHome)) // then there are none
	for _, entry := range entries {
		path := filepath.Join(throwawaysOf(realHome), entry.Name())
		// A new one is empty until it is locked.
		if info, err := entry.Info(); err != nil || !exists(storeOf(path)) && time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if t, err := lockThrowaway(path); err == nil {
			_ = t.Remove() // the next run tries again
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Ready returns where a project's home is, which may not exist, and where its copy goes.
func (t *Throwaway) Ready(realHome, project string) (from, to string, err error) {
	name := layout.ProjectName(project)
	return filepath.Join(storeOf(realHome), name, filesName), filepath.Join(storeOf(t.Path), name, filesName), os.MkdirAll(filepath.Join(storeOf(t.Path), name), 0o700)
}

// Remove deletes it with all that is in it.
func (t *Throwaway) Remove() error {
	defer t.lock.Close()
	return removeAll(t.Path)
}
