package cgroup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Group is an open cgroup, which a later one at its path cannot stand in for.
type Group struct {
	dir  *os.File
	Path string
	ID   uint64
}

// Open opens a cgroup.
func Open(path string) (*Group, error) {
	name, err := locate(path)
	if err != nil {
		return nil, err
	}
	dir, err := os.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &stat); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return &Group{dir, path, stat.Ino}, nil
}

// With calls use with the cgroup at a path, unless the one with that id is gone.
func With(path string, id uint64, use func(*Group) error) (exists bool, err error) {
	g, err := Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return true, err
	}
	defer g.Close()
	if g.ID != id {
		return false, nil
	}
	if err = use(g); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) { // it has just been removed
		return false, nil
	}
	return true, err
}

// Close releases the handle.
func (g *Group) Close() { _ = g.dir.Close() }

// FD returns the cgroup's descriptor, which is valid until Close.
func (g *Group) FD() int { return int(g.dir.Fd()) }

func (g *Group) open(name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(g.FD(), name, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path.Join(g.Path, name), Err: err}
	}
	return os.NewFile(uintptr(fd), path.Join(g.Path, name)), nil
}

func (g *Group) read(name string) (string, error) {
	f, err := g.open(name, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(f)
	return string(text), err
}

func (g *Group) write(name, text string) error {
	f, err := g.open(name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(text)
	return err
}

func (g *Group) shows(state string) (bool, error) {
	events, err := g.read("cgroup.events")
	return strings.Contains(events, state+" 1"), err
}

// Populated reports whether any process is in or below the cgroup.
func (g *Group) Populated() (bool, error) { return g.shows("populated") }

// Frozen reports whether every process in and below the cgroup is stopped by a freeze.
func (g *Group) Frozen() (bool, error) { return g.shows("frozen") }

// Threaded reports whether the cgroup holds threads, rather than whole processes.
func (g *Group) Threaded() (bool, error) {
	kind, err := g.read("cgroup.type")
	return kind == "threaded\n" || kind == "domain invalid\n", err
}

// Kill kills every process in and below the cgroup.
func (g *Group) Kill() error { return g.write("cgroup.kill", "1") }

// Thaw undoes Freeze.
func (g *Group) Thaw() error { return g.write("cgroup.freeze", "0") }

// Freeze stops every process in and below the cgroup. It waits a moment for
// that; one that is stuck in the kernel stops when it comes out.
func (g *Group) Freeze() error {
	err := g.write("cgroup.freeze", "1")
	for pause, frozen := time.Millisecond, false; err == nil && pause < time.Second; pause *= 2 {
		if frozen, err = g.Frozen(); frozen {
			break
		}
		time.Sleep(pause)
	}
	return err
}

// tree lists up to limit of a cgroup and those below it.
func tree(path string, limit int) []string {
	all := []string{path}
	for i := 0; i < len(all) && len(all) < limit; i++ {
		all = append(all, Children(all[i])...)
	}
	return all[:min(len(all), limit)]
}

// IDs lists up to limit of the ids of a cgroup and those below it.
func IDs(path string, limit int) (ids []uint64) {
	for _, below := range tree(path, limit) {
		if g, err := Open(below); err == nil {
			ids = append(ids, g.ID)
			g.Close()
		}
	}
	return ids
}

// Processes lists up to limit of the processes in and below a cgroup.
func Processes(path string, limit int) (pids []int32) {
	for _, below := range tree(path, limit) {
		dir, _ := locate(below)
		listed, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // what has gone has none
		for field := range strings.FieldsSeq(string(listed)) {
			if pid, err := strconv.ParseInt(field, 10, 32); err == nil && pid > 0 && len(pids) < limit {
				pids = append(pids, int32(pid))
			}
		}
	}
	return pids
}

// Within reports whether a cgroup is another, or below it.
func Within(path, outer string) bool {
	return outer == "/" || path == outer || strings.HasPrefix(path, outer+"/")
}

// Resolve returns the path within the hierarchy of a cgroup as people give it:
// as that path, as a folder below the mount, or as a line of /proc/PID/cgroup.
func Resolve(typed string) (string, error) {
	mount, err := Mount()
	if err != nil {
		return "", err
	}
	const usual = "/sys/fs/cgroup"
	mount = strings.TrimPrefix(mount, "/proc/1/root")
	given := path.Join("/", strings.TrimPrefix(strings.TrimSpace(typed), "0::"))
	switch {
	case Within(given, mount):
		return path.Join("/", strings.TrimPrefix(given, mount)), nil
	case Within(given, usual):
		return "", fmt.Errorf("it is not in the cgroup v2 hierarchy, which is at %s here", mount)
	}
	return given, nil
}
