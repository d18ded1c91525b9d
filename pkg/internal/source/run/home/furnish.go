package home

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// Tasks write the home, and may be doing so now. So nothing here follows a link in it. Paths are from its top.

func openFolder(dir int, name string) (int, error) {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	var stat unix.Stat_t
	if err == nil && unix.Fstat(fd, &stat) == nil && stat.Mode&0o700 != 0o700 {
		_ = unix.Chmod(fmt.Sprint("/proc/self/fd/", fd), stat.Mode&0o777|0o700) // or else the next step says what is wrong
	}
	return fd, err
}

// makeWay is for something of another type. What has content is kept, under a new name.
func makeWay(dir int, name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFDIR && (kind != unix.S_IFREG || stat.Size == 0) {
		return unix.Unlinkat(dir, name, 0)
	} else if unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) == nil {
		return nil
	}
	return unix.Renameat(dir, name, dir, fmt.Sprintf("%.200s.moved-%.6s", name, rand.Text()))
}

// in calls use with a folder, which it makes if need be.
func (h *Home) in(folder string, use func(dir int) error) error {
	if folder == "." {
		return use(h.dir)
	}
	return h.in(filepath.Dir(folder), func(parent int) error {
		name := filepath.Base(folder)
		dir, err := openFolder(parent, name)
		if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENOENT) {
			if errors.Is(err, unix.ENOTDIR) {
				_ = makeWay(parent, name) // the next open says what is wrong
			}
			if err = unix.Mkdirat(parent, name, 0o700); err == nil || errors.Is(err, unix.EEXIST) {
				dir, err = openFolder(parent, name)
			}
		}
		if err != nil {
			return fmt.Errorf("make %s: %w", filepath.Join(h.Path, folder), err)
		}
		defer unix.Close(dir)
		return use(dir)
	})
}

// MakeFolder sees to it that there is one.
func (h *Home) MakeFolder(path string) error { return h.in(path, func(int) error { return nil }) }

// MakeSpareFolder is MakeFolder for one that is not to stay if it is empty.
func (h *Home) MakeSpareFolder(path string) error {
	h.spare = append(h.spare, path)
	return h.MakeFolder(path)
}

func (h *Home) removeEmpty(path string) {
	f, err := nofollow.Open(filepath.Join(h.Path, path))
	if err != nil {
		return
	}
	defer f.Close()
	if f.Is(unix.S_IFDIR) || f.Is(unix.S_IFREG) && f.Stat.Size == 0 {
		_ = os.Remove(f.Path) // no task is there to change the way to it
	}
}

// MakeFile sees to it that there is one, on which something can be mounted.
func (h *Home) MakeFile(path string) error {
	h.spare = append(h.spare, path)
	return h.in(filepath.Dir(path), func(dir int) error {
		var stat unix.Stat_t
		name := filepath.Base(path)
		if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			return nil
		} else if err == nil {
			_ = makeWay(dir, name) // the mount says what is wrong
		}
		if err := unix.Mknodat(dir, name, unix.S_IFREG|0o600, 0); !errors.Is(err, unix.EEXIST) {
			return err
		}
		return nil
	})
}

func targetOf(dir int, name string) string {
	buffer := make([]byte, unix.PathMax)
	n, _ := unix.Readlinkat(dir, name, buffer) // anything else has none
	return string(buffer[:max(n, 0)])
}

// put replaces a file in one step with what create makes under a name.
func (h *Home) put(path string, isDone func(dir int, name string) bool, create func(dir int, name string) error) error {
	return h.in(filepath.Dir(path), func(dir int) error {
		name, draft := filepath.Base(path), ".seamwall-"+rand.Text()
		if isDone(dir, name) {
			return nil
		}
		err := create(dir, draft)
		if err == nil {
			if err = unix.Renameat(dir, draft, dir, name); errors.Is(err, unix.EISDIR) && makeWay(dir, name) == nil {
				err = unix.Renameat(dir, draft, dir, name)
			}
		}
		if err != nil {
			_ = unix.Unlinkat(dir, draft, 0)
			return fmt.Errorf("write %s: %w", filepath.Join(h.Path, path), err)
		}
		return nil
	})
}

// Link puts a symbolic link in place of any file.
func (h *Home) Link(path, target string) error {
	return h.put(path, func(dir int, name string) bool { return targetOf(dir, name) == target }, func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
}

// Unlink removes a link if it has that target.
func (h *Home) Unlink(path, target string) {
	if dir, err := nofollow.Open(filepath.Join(h.Path, filepath.Dir(path))); err == nil {
		defer dir.Close()
		if targetOf(dir.FD, filepath.Base(path)) == target {
			_ = unix.Unlinkat(dir.FD, filepath.Base(path), 0) // one that stays leads nowhere
		}
	}
}

// Read returns nothing for anything but a regular file.
func (h *Home) Read(path string, limit int64) (content []byte) {
	if f, err := nofollow.Open(filepath.Join(h.Path, path)); err == nil {
		defer f.Close()
		content, _ = f.Read(limit)
	}
	return content
}

// Write puts a regular file in place of any other.
func (h *Home) Write(path, content string) error {
	return h.put(path, func(int, string) bool { return string(h.Read(path, int64(len(content)+1))) == content }, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		f := os.NewFile(uintptr(fd), name)
		_, err = f.WriteString(content)
		return errors.Join(err, f.Close())
	})
}

// Merge gives a folder a link to each of some names in another, unless it has something of its own by that name.
// Its links to other names there are removed.
func (h *Home) Merge(folder, other string, names []string) error {
	return h.in(folder, func(dir int) error {
		fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		f := os.NewFile(uintptr(fd), folder)
		defer f.Close()
		present, err := f.Readdirnames(-1)
		missing := map[string]bool{}
		for _, name := range names {
			missing[name] = true
		}
		for _, name := range present {
			if missing[name] {
				delete(missing, name)
			} else if strings.HasPrefix(targetOf(dir, name), other+"/") {
				_ = unix.Unlinkat(dir, name, 0) // one that stays leads nowhere
			}
		}
		for name := range missing {
			if failed := unix.Symlinkat(filepath.Join(other, name), dir, name); !errors.Is(failed, unix.EEXIST) {
				err = errors.Join(err, failed)
			}
		}
		return err
	})
}
