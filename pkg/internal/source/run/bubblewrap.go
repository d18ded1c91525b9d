package run

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

// FindBubblewrap returns the path of bwrap. It runs as root, so it must be root's.
func FindBubblewrap() (string, error) {
	path, err := exec.LookPath("bwrap")
	if err != nil {
		return "", errors.New("bubblewrap is not installed (apt install bubblewrap, or use --isolation none)")
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err != nil || info.Sys().(*syscall.Stat_t).Uid != 0 || info.Mode()&0o022 != 0 {
		return "", fmt.Errorf("%s would run as root, and others than root can change it (install bubblewrap system-wide)", path)
	}
	return path, nil
}

// A wrapper starts the task's first program.
type wrapper struct {
	args    []string
	prepare func() error // on the thread that is to start it
}

func (s *sandbox) bubblewrap() (string, error) {
	bwrap, err := FindBubblewrap()
	if err == nil && s.isTasks(bwrap) {
		err = fmt.Errorf("%s would run as root, and is in a folder that the task can write", bwrap)
	}
	return bwrap, err
}

// wrapper takes an empty folder of root's.
func (s *sandbox) wrapper(stage string) (w wrapper, err error) {
	bwrap, err := s.bubblewrap()
	if err != nil {
		return w, err
	}
	all, err := s.mountPoints()
	if err != nil {
		return w, err
	}
	all = s.withCopies(all)
	inDev := func(m mounts.Mount) bool { return nofollow.Within(m.Path, "/dev") }
	devices := slices.DeleteFunc(slices.Clone(all), func(m mounts.Mount) bool { return !inDev(m) })
	all = slices.DeleteFunc(all, inDev)
	own := slices.Concat([]string{"--dev", "/dev", "--proc", "/proc"}, devices.Arguments())
	w.args = []string{bwrap, "--die-with-parent", "--unshare-pid", "--unshare-ipc", "--chdir", "/"}
	if os.Geteuid() != 0 {
		w.args = slices.Concat(w.args, all.Arguments(), own, []string{"--remount-ro", "/", "--"})
		return w, nil
	}
	// The capabilities are what package inside needs in order to give up everything.
	w.args = append(w.args, "--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP", "--dev-bind", stage, "/")
	w.args, w.prepare = append(w.args, own...), func() error { return all.Assemble(stage, s.user.UID != 0) }
	// Even without capabilities, root could have the kernel run a program on the host through these. Not every bubblewrap covers them.
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/fs", "/proc/acpi", "/proc/scsi"} {
		if s.user.UID == 0 && locate("/", path) != "" {
			w.args = append(w.args, "--ro-bind", path, path)
		}
	}
	w.args = append(w.args, "--")
	return w, nil
}

// mountPoints returns the mounts in their order. It makes their places in the private home, which are to be the user's.
func (s *sandbox) mountPoints() (all mounts.List, err error) {
	err = s.user.rights().Do(func() error {
		for _, m := range s.all().Ordered() {
			path, isPrivate := s.inHome(all, m.Path)
			switch {
			case all.At(m.Path).Kind == mounts.Link: // which would lead it elsewhere
				continue
			case !isPrivate && m.Kind == mounts.Link && all.At(m.Path).Kind != mounts.Empty:
				continue // it is there already
			case !isPrivate:
			case m.Kind == mounts.Link:
				err = errors.Join(err, s.home.Link(path, m.Source))
				continue
			case m.IsFile:
				err = errors.Join(err, s.home.MakeFile(path))
			case m.Kind == mounts.Empty || slices.Contains(s.given, m) && !slices.Contains(s.workspace, m.Path):
				err = errors.Join(err, s.home.MakeSpareFolder(path))
			default:
				err = errors.Join(err, s.home.MakeFolder(path))
			}
			if on := all.At(m.Path); isPrivate || on.Kind == mounts.Empty || exists(on.Source+m.Path[len(on.Path):]) {
				all = append(all, m)
			}
		}
		return err
	})
	return all, err
}
