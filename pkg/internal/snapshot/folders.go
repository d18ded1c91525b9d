package snapshot

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

const permissions = 0o7777

// setMode works on a handle, which cannot have become a link.
func setMode(f *nofollow.File, mode uint32) error {
	return unix.Chmod(fmt.Sprint("/proc/self/fd/", f.FD), mode&permissions)
}

// folders opens those of a workspace. One that a task has closed to its own user is opened up until close.
type folders struct{ modes []folderMode }

type folderMode struct {
	path string
	mode uint32
}

// open takes the owner's permissions that are needed. The folders above must have been opened.
func (o *folders) open(path string, needed uint32) (*nofollow.File, error) {
	f, err := nofollow.Open(path)
	switch {
	case err != nil:
		return nil, err
	case !f.Is(unix.S_IFDIR):
		f.Close()
		return nil, unix.ENOTDIR
	case f.Stat.Mode&needed != needed && setMode(f, f.Stat.Mode|unix.S_IRWXU) == nil:
		o.setLater(path, f.Stat.Mode)
	}
	return f, nil
}

// setLater takes the place of an earlier call for that path.
func (o *folders) setLater(path string, mode uint32) {
	o.modes = append(o.modes, folderMode{path, mode})
}

func (o *folders) close() (err error) {
	slices.SortStableFunc(o.modes, func(a, b folderMode) int { return len(b.path) - len(a.path) })
	last := map[string]uint32{}
	for _, m := range o.modes {
		last[m.path] = m.mode
	}
	for _, m := range o.modes {
		mode, isDue := last[m.path]
		if delete(last, m.path); !isDue {
			continue
		}
		if f, absent := nofollow.Open(m.path); absent == nil {
			if f.Is(unix.S_IFDIR) && f.Stat.Mode != mode {
				if failed := setMode(f, mode); failed != nil {
					err = errors.Join(err, &os.PathError{Op: "set the mode of", Path: m.path, Err: failed})
				}
			}
			f.Close()
		}
	}
	o.modes = nil
	return err
}

// openFile opens a regular file for reading, even one that a task has closed to its own user.
func openFile(path string) (*os.File, error) {
	f, err := nofollow.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if !f.Is(unix.S_IFREG) {
		return nil, errors.New("it is no longer a file")
	}
	r, err := f.Reader()
	if errors.Is(err, os.ErrPermission) && setMode(f, f.Stat.Mode|unix.S_IRUSR) == nil {
		r, err = f.Reader()
		err = errors.Join(err, setMode(f, f.Stat.Mode))
	}
	return r, err
}
