// Package nofollow reads folders that a task can write. It follows no symbolic
// link, opens no device, and waits for no pipe or lease.
package nofollow

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// errLink means that a folder in a path is a symbolic link.
var errLink = errors.New("the path holds a symbolic link")

// A File is a handle on a file of any type, which has not been opened for reading.
type File struct {
	Path string
	Stat unix.Stat_t
	FD   int
}

// Open takes an absolute path. If that ends in a link, the File is the link itself.
func Open(path string) (*File, error) {
	if !filepath.IsAbs(path) {
		return nil, errors.New("the path is not absolute")
	}
	path = filepath.Clean(path)
	return openAt(unix.AT_FDCWD, path, path, 0)
}

// RootOf opens the root folder of a process. The paths below it are as that process has them.
func RootOf(pid int32) (*File, error) {
	fd, err := unix.Open(fmt.Sprintf("/proc/%d/root", pid), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &File{Path: "/", FD: fd}, nil
}

// Below is Open with this folder as the root.
func (f *File) Below(path string) (*File, error) {
	return openAt(f.FD, path, path, unix.RESOLVE_IN_ROOT)
}

func openAt(dir int, name, path string, resolve uint64) (*File, error) {
	fd, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | resolve})
	if errors.Is(err, unix.ELOOP) {
		return nil, errLink
	} else if err != nil {
		return nil, err
	}
	f := &File{Path: path, FD: fd}
	if err := f.Restat(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close releases the handle.
func (f *File) Close() { _ = unix.Close(f.FD) }

// Restat brings Stat up to date.
func (f *File) Restat() error { return unix.Fstat(f.FD, &f.Stat) }

// Is reports whether the file is of a type, such as unix.S_IFREG.
func (f *File) Is(fileType uint32) bool { return f.Stat.Mode&unix.S_IFMT == fileType }

// Changed returns when the file last changed. Its owner cannot set that time.
func (f *File) Changed() time.Time { return time.Unix(f.Stat.Ctim.Unix()) }

// Reader opens a regular file or a folder.
func (f *File) Reader() (*os.File, error) {
	if !f.Is(unix.S_IFREG) && !f.Is(unix.S_IFDIR) {
		return nil, errors.New("not a regular file")
	}
	fd, err := unix.Open(fmt.Sprintf("/proc/self/fd/%d", f.FD), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.Path), nil
}

// Read returns up to limit bytes of a regular file.
func (f *File) Read(limit int64) ([]byte, error) {
	// The files of /proc have no size, and reading some of them waits.
	if err := f.Restat(); err != nil || f.Is(unix.S_IFREG) && f.Stat.Size == 0 {
		return []byte{}, err
	}
	r, err := f.Reader()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, limit))
}

// Target returns where a symbolic link leads.
func (f *File) Target() (string, error) {
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(f.FD, "", buffer)
	return string(buffer[:max(n, 0)]), err
}

// Replace puts a regular file with the given content, and this one's owner, in its place.
func (f *File) Replace(content []byte) error {
	dir, err := Open(filepath.Dir(f.Path))
	if err != nil {
		return err
	}
	defer dir.Close()
	mode, draft := uint32(0o644), ".seamwall-"+rand.Text()
	if f.Is(unix.S_IFREG) {
		mode = f.Stat.Mode & 0o777
	}
	fd, err := unix.Openat(dir.FD, draft, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	out := os.NewFile(uintptr(fd), draft)
	_, err = out.Write(content)
	if err = errors.Join(err, unix.Fchown(fd, int(f.Stat.Uid), int(f.Stat.Gid)), unix.Fchmod(fd, mode), out.Sync(), out.Close()); err == nil {
		err = unix.Renameat(dir.FD, draft, dir.FD, filepath.Base(f.Path))
	}
	if err != nil {
		_ = unix.Unlinkat(dir.FD, draft, 0)
	}
	return err
}

// Remove deletes the name of a file that is no folder.
func (f *File) Remove() error {
	dir, err := Open(filepath.Dir(f.Path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Unlinkat(dir.FD, filepath.Base(f.Path), 0)
}

// Resolve follows the links in an absolute path one at a time, as long as
// follow returns no error. It tells follow whether the link is the last name.
func Resolve(path string, follow func(link *File, last bool) error) (string, error) {
	const maxLinks = 40
	if filepath.Clean(path) == path { // most have no link, which one call shows
		if f, err := Open(path); err == nil {
			if f.Close(); !f.Is(unix.S_IFLNK) {
				return path, nil
			}
		} else if errors.Is(err, unix.ENOENT) {
			return "", err
		}
	}
	resolved, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		f, err := Open(next)
		if err != nil {
			return "", err
		}
		if !f.Is(unix.S_IFLNK) {
			f.Close()
			resolved = next
			continue
		}
		target, err := f.Target()
		if links++; links > maxLinks {
			err = unix.ELOOP
		} else if err == nil {
			err = follow(f, strings.Join(rest, "") == "")
		}
		if f.Close(); err != nil {
			return "", err
		}
		if rest = append(strings.Split(target, "/"), rest...); filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved, nil
}

// Within reports whether path is dir or below it.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}
