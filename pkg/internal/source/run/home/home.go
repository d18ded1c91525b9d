// Package home keeps the private home folders of a user's projects. Call it with that user's rights.
package home

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Folder is Seamwall's own, below the user's real home. It goes by no variable, since sudo would drop that.
const Folder = ".local/state/seamwall"

// Each home has a folder, with these in it. A task sees only the first.
const (
	filesName   = "home"
	projectName = "project" // holds the project's path, and is locked while a task runs
)

func storeOf(realHome string) string { return filepath.Join(realHome, Folder, "homes") }

// A Home is one that is in use.
type Home struct {
	Path string // on the host, with no links
	dir  int
	lock *os.File
}

// Open returns a project's home, which it makes if there is none.
func Open(realHome, project string) (_ *Home, err error) {
	if _, err := os.Stat(realHome); err != nil {
		return nil, err
	}
	name := strings.ToValidUTF8(fmt.Sprintf("%.40s-%.8x", strings.TrimLeft(filepath.Base(project), "./"), sha256.Sum256([]byte(project))), "")
	folder := filepath.Join(storeOf(realHome), name)
	if err := os.MkdirAll(filepath.Join(folder, filesName), 0o700); err != nil {
		return nil, err
	}
	h := new(Home)
	if h.Path, err = filepath.EvalSymlinks(filepath.Join(folder, filesName)); err != nil {
		return nil, err
	}
	if h.lock, err = os.OpenFile(filepath.Join(folder, projectName), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600); err != nil {
		return nil, err
	}
	if errors.Is(unix.FcntlFlock(h.lock.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}), unix.EAGAIN) {
		return nil, errors.Join(errors.New("it is being removed"), h.lock.Close())
	}
	if _, err := h.lock.WriteAt([]byte(project), 0); err != nil {
		return nil, errors.Join(err, h.lock.Close())
	}
	if h.dir, err = openFolder(unix.AT_FDCWD, h.Path); err != nil {
		return nil, errors.Join(err, h.lock.Close())
	}
	return h, nil
}

// Close lets the home be removed.
func (h *Home) Close() { _, _ = unix.Close(h.dir), h.lock.Close() }
