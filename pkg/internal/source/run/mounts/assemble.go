package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// Assemble gives the calling thread a mount namespace of its own, and makes the sandbox's root at a folder there.
//
// Bubblewrap could, but it follows links on the way to a mount point, and many of those are in
// folders that another task can write meanwhile. As root, that would let the task choose what root runs.
//
// With spareProc, a /proc with nothing mounted on it is put where only root can reach it. The kernel
// lets a sandbox within this one have a /proc only if there is such a one.
func (l List) Assemble(folder string, spareProc bool) error {
	if err := errors.Join(unix.Unshare(unix.CLONE_NEWNS), unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	defer unix.Umask(unix.Umask(0)) // which the thread no longer shares, and the task inherits
	trees := make([]int, len(l))
	for i, m := range l { // first, so that none holds a copy of the root
		var err error
		if trees[i], err = m.detached(filepath.Dir(folder)); err != nil {
			return fmt.Errorf("share %s: %w", m.Path, err)
		} else if m.Kind != Link {
			defer unix.Close(trees[i])
		}
	}
	if err := unix.Mount("tmpfs", folder, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755"); err != nil {
		return fmt.Errorf("make the sandbox's root: %w", err)
	}
	root, err := nofollow.Open(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	for i, m := range l {
		if err := m.attach(root, trees[i]); err != nil {
			return fmt.Errorf("share %s: %w", m.Path, err)
		}
	}
	err = errors.Join(unix.Mkdirat(root.FD, "dev", 0o755), unix.Mkdirat(root.FD, "proc", 0o755))
	if spare := folder + "/proc/spare"; spareProc { // bubblewrap's own goes over it
		err = errors.Join(err, unix.Mkdir(spare, 0), unix.Mount("proc", spare, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
	}
	return errors.Join(err, unix.MountSetattr(root.FD, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}

// detached takes the folder of the run's own files, which may be programs though /run is mounted for none.
func (m Mount) detached(own string) (tree int, err error) {
	flags := uint64(unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV)
	switch m.Kind {
	case Link:
		return -1, nil
	case Empty:
		fs, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
		if err != nil {
			return -1, err
		}
		defer unix.Close(fs)
		if err := errors.Join(unix.FsconfigSetString(fs, "mode", strconv.FormatUint(uint64(m.Mode), 8)), unix.FsconfigCreate(fs)); err != nil {
			return -1, err
		}
		return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, int(flags))
	case Void:
		m.Source, flags = os.DevNull, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_RDONLY
	case Device:
		flags = unix.MOUNT_ATTR_NOSUID
	case ReadOnly:
		flags |= unix.MOUNT_ATTR_RDONLY
	}
	source, err := open(nofollow.Open(m.Source))
	if err != nil {
		return -1, err
	}
	defer source.Close()
	if tree, err = unix.OpenTree(source.FD, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH); err != nil {
		return -1, err
	}
	attributes := unix.MountAttr{Attr_set: flags, Propagation: unix.MS_SLAVE}
	if nofollow.Within(m.Source, own) {
		attributes.Attr_clr = unix.MOUNT_ATTR_NOEXEC
	}
	return tree, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attributes)
}

func open(f *nofollow.File, err error) (*nofollow.File, error) {
	if err == nil && f.Is(unix.S_IFLNK) {
		f.Close()
		return nil, errors.New("it has just become a symbolic link")
	}
	return f, err
}

func (m Mount) attach(root *nofollow.File, tree int) error {
	point, err := reach(root, m.Path, func(dir int, name string) error {
		if m.Kind == Link {
			return unix.Symlinkat(m.Source, dir, name)
		} else if m.IsFile {
			return unix.Mknodat(dir, name, unix.S_IFREG|0o444, 0)
		}
		return unix.Mkdirat(dir, name, 0o755)
	})
	if err == nil && m.Kind == Link {
		point.Close()
		return nil
	}
	if point, err = open(point, err); err != nil {
		return err
	}
	defer point.Close()
	return unix.MoveMount(tree, "", point.FD, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// reach opens a path below the root. If it is missing, it is made, with its folders.
func reach(root *nofollow.File, path string, create func(dir int, name string) error) (*nofollow.File, error) {
	if f, err := root.Below(path); !errors.Is(err, unix.ENOENT) {
		return f, err
	}
	parent, err := open(reach(root, filepath.Dir(path), func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o755) }))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := create(parent.FD, filepath.Base(path)); err != nil {
		return nil, err
	}
	return root.Below(path)
}
