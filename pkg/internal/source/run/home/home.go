// Package home keeps the private home folders of a user's projects. Call it with that user's rights.
package home

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

// Each home has a folder, with these in it. A task sees only the first.
const (
	filesName   = "home"
	projectName = "project" // holds the project's path, and is locked while a task runs
	toldName    = "told"
)

func storeOf(realHome string) string { return filepath.Join(realHome, layout.Homes) }

// A Home is one that is in use.
type Home struct {
	Path  string // on the host, with no links
	dir   int
	lock  *os.File
	spare []string // see Close
}

// Open returns a project's home, which it makes if there is none.
func Open(realHome, project string) (_ *Home, err error) {
	if _, err := os.Stat(realHome); err != nil {
		return nil, err
	}
	folder := filepath.Join(storeOf(realHome), layout.ProjectName(project))
	if err := os.MkdirAll(filepath.Join(folder, filesName), 0o700); err != nil {
		return nil, err
	}
	h := new(Home)
	if h.Path, err = filepath.EvalSymlinks(filepath.Join(folder, filesName)); err != nil {
		return nil, err
	}
	// What is open for writing as the task starts would be marked as the task's.
	if h.lock, err = os.OpenFile(filepath.Join(folder, projectName), os.O_RDONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600); err != nil {
		return nil, err
	}
	// Some file systems have no locks. One that is held is for a removal, or for the end of another run.
	for errors.Is(unix.FcntlFlock(h.lock.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_RDLCK}), unix.EINTR) {
		continue
	}
	if _, err := os.Stat(h.Path); errors.Is(err, os.ErrNotExist) && h.lock.Close() == nil {
		return Open(realHome, project)
	}
	named, err := h.openForWriting()
	if err == nil {
		_, err = named.WriteString(project)
		err = errors.Join(err, named.Close())
	}
	if err != nil {
		return nil, errors.Join(err, h.lock.Close())
	}
	if h.dir, err = openFolder(unix.AT_FDCWD, h.Path); err != nil {
		return nil, errors.Join(err, h.lock.Close())
	}
	return h, nil
}

func (h *Home) openForWriting() (*os.File, error) {
	return os.OpenFile(h.lock.Name(), os.O_WRONLY|unix.O_NOFOLLOW, 0)
}

// Close lets the home be removed. If no other task has it, it takes away the empty files and folders that were only for mounts.
func (h *Home) Close() error {
	sole, fault := h.openForWriting()
	err := h.lock.Close()
	if fault == nil {
		defer sole.Close()
	}
	if fault == nil && unix.FcntlFlock(sole.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) == nil {
		for _, path := range slices.Backward(h.spare) {
			h.removeEmpty(path)
		}
	}
	return errors.Join(err, unix.Close(h.dir))
}

// IsNews reports whether this is the first time that a text is given for the home.
func (h *Home) IsNews(text string) bool {
	folder := filepath.Join(filepath.Dir(h.Path), toldName)
	_ = os.Mkdir(folder, 0o700) // it is there, or else all is news
	return !errors.Is(os.Mkdir(fmt.Sprintf("%s/%.8x", folder, sha256.Sum256([]byte(text))), 0o700), os.ErrExist)
}
