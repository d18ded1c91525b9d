package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Listing describes a home.
type Listing struct {
	Project string    `json:"project"`
	Path    string    `json:"path"`
	Bytes   uint64    `json:"bytes"` // on the disk
	Used    time.Time `json:"used"`  // when a task last started
	InUse   bool      `json:"inUse"`
	Gone    bool      `json:"gone"` // the project's folder is
}

// List returns a user's homes, without their sizes.
func List(realHome string) (all []Listing, _ error) {
	entries, err := os.ReadDir(storeOf(realHome))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		folder := filepath.Join(storeOf(realHome), entry.Name())
		project, _ := os.ReadFile(filepath.Join(folder, projectName)) // without it, the project counts as gone
		_, absent := os.Lstat(string(project))
		l := Listing{Project: string(project), Path: filepath.Join(folder, filesName), Gone: errors.Is(absent, fs.ErrNotExist)}
		if info, err := os.Stat(filepath.Join(folder, projectName)); err == nil {
			l.Used = info.ModTime().UTC()
		}
		if held, err := l.hold(unix.F_OFD_GETLK); err == nil {
			_ = held.Close()
		} else {
			l.InUse = errors.Is(err, errInUse)
		}
		all = append(all, l)
	}
	return all, err
}

var errInUse = errors.New("a task is using it")

// hold takes the lock that keeps tasks out, or only tries whether it could.
func (l Listing) hold(command int) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(filepath.Dir(l.Path), projectName), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if errors.Is(unix.FcntlFlock(f.Fd(), command, &lock), unix.EAGAIN) || lock.Type == unix.F_RDLCK {
		_ = f.Close()
		return nil, errInUse
	}
	return f, nil
}

// walk stays within a folder, whatever a task has made of it.
func walk(top string, visit func(root *os.Root, path string, entry fs.DirEntry)) error {
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	var below func(path string)
	below = func(path string) {
		folder, err := root.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			return
		}
		entries, _ := folder.ReadDir(-1) // what cannot be read is passed over
		_ = folder.Close()
		for _, entry := range entries {
			if visit(root, filepath.Join(path, entry.Name()), entry); entry.IsDir() {
				below(filepath.Join(path, entry.Name()))
			}
		}
	}
	below(".")
	return nil
}

// Measure fills in Bytes.
func (l *Listing) Measure() error {
	const block = 512
	linked := map[uint64]bool{}
	return walk(filepath.Dir(l.Path), func(_ *os.Root, _ string, entry fs.DirEntry) {
		if info, err := entry.Info(); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			if !linked[stat.Ino] {
				l.Bytes += uint64(stat.Blocks) * block
			}
			if stat.Nlink > 1 && !entry.IsDir() {
				linked[stat.Ino] = true
			}
		}
	})
}

// Remove deletes a home that no task is using.
func (l Listing) Remove() error {
	held, err := l.hold(unix.F_OFD_SETLK)
	if err != nil {
		return err
	}
	defer held.Close()
	if err := removeAll(l.Path); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Dir(l.Path))
}

func removeAll(folder string) error {
	_ = os.Chmod(folder, 0o700) // or else the removal says what is wrong
	_ = walk(folder, func(root *os.Root, path string, entry fs.DirEntry) {
		if entry.IsDir() { // Go's modules are read-only
			_ = root.Chmod(path, 0o700)
		}
	})
	return os.RemoveAll(folder)
}
