package nofollow

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// An Entry is a name in a folder. It is valid only while it is being visited.
type Entry struct {
	Path     string
	Name     string
	IsFolder bool
	dir      int
	resolve  uint64
}

// Open returns the entry's file.
func (e *Entry) Open() (*File, error) { return openAt(e.dir, e.Name, e.Path, e.resolve) }

// Stat describes the entry itself, without opening it.
func (e *Entry) Stat() (s unix.Stat_t, err error) {
	err = unix.Fstatat(e.dir, e.Name, &s, unix.AT_SYMLINK_NOFOLLOW)
	return s, err
}

// maxUnread bounds what a walk says of the folders that it could not read.
const maxUnread = 16

// Walk visits up to limit entries below a folder, the nearest first, and enters
// the folders for which visit returns true. It returns some of the folders that
// it could not read whole: none if it saw everything.
func (f *File) Walk(ctx context.Context, limit int, visit func(*Entry) bool) (unread []string) {
	return f.walk(ctx, limit, 0, visit)
}

// WalkMount is Walk within the folder's own mount. Opening an entry on which
// something is mounted fails with EXDEV.
func (f *File) WalkMount(ctx context.Context, limit int, visit func(*Entry) bool) (unread []string) {
	return f.walk(ctx, limit, unix.RESOLVE_NO_XDEV, visit)
}

func (f *File) walk(ctx context.Context, limit int, resolve uint64, visit func(*Entry) bool) (unread []string) {
	for queue := []string{"."}; len(queue) > 0 && len(unread) < maxUnread; queue = queue[1:] {
		relative := queue[0]
		err := f.list(relative, resolve, func(e *Entry) error {
			if limit--; limit < 0 {
				return errors.ErrUnsupported
			}
			if visit(e) && e.IsFolder {
				queue = append(queue, filepath.Join(relative, e.Name))
			}
			return ctx.Err()
		})
		if err != nil && !errors.Is(err, unix.ENOENT) {
			unread = append(unread, filepath.Join(f.Path, relative))
		}
		if limit < 0 || ctx.Err() != nil {
			return []string{f.Path}
		}
	}
	return unread
}

func (f *File) list(relative string, resolve uint64, visit func(*Entry) error) error {
	dir, err := openAt(f.FD, relative, filepath.Join(f.Path, relative), resolve)
	if err != nil {
		return err
	}
	defer dir.Close()
	if dir.Stat.Dev != f.Stat.Dev {
		var system unix.Statfs_t
		if err := unix.Fstatfs(dir.FD, &system); err != nil || system.Type == unix.PROC_SUPER_MAGIC || system.Type == unix.SYSFS_MAGIC {
			return err
		}
	}
	r, err := dir.Reader()
	if err != nil {
		return err
	}
	defer r.Close()
	for {
		batch, err := r.ReadDir(1024)
		for _, entry := range batch {
			if err := visit(&Entry{filepath.Join(dir.Path, entry.Name()), entry.Name(), entry.IsDir(), dir.FD, resolve}); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
