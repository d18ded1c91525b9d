package snapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

const draftPrefix = ".seamwall-undo-"

// An apply turns one tree into another. It makes all that is new beside its place and syncs it, and only then moves it in.
// So a full disk changes nothing, and after a crash each file is whole, as it was or as it is wanted.
type apply struct {
	*walk
	Result
	task   string
	steps  []step
	marked []placed          // drafts that are to have marks
	links  map[fileID]string // where there is a file that had several names
}

type fileID struct{ device, inode uint64 }

type step struct {
	path      string
	draft     string // its name, unless nothing is wanted there
	now, want *node
}

func (a *apply) run(ctx context.Context, now, want *node) error {
	a.findLinks("", now, want)
	err := a.prepare(ctx, "", now, want)
	if err == nil {
		err = a.restoreMarks(ctx, client.Restoration{Task: a.task, AreDrafts: true}, a.marked)
	}
	if err == nil {
		err = a.syncDrafts(now)
	}
	for _, s := range a.steps {
		if err == nil {
			if failed := a.commit(s); failed != nil && !slices.ContainsFunc(a.Left[max(len(a.Left)-1, 0):], func(l Left) bool { return nofollow.Within(l.Path, s.path) }) {
				a.Left = append(a.Left, Left{Path: s.path, Why: failed.Error()})
			}
		}
		if s.draft != "" {
			a.discard(path.Dir(s.path), s.draft)
		}
	}
	return err
}

// findLinks notes the files that stay, to which a name that comes back can be linked again.
func (a *apply) findLinks(at string, now, want *node) {
	if now == want && now.isFile() && now.Digest != (digest{}) {
		a.links[fileID{now.Device, now.Inode}] = at
	}
	for i := 0; want != nil && now != nil && i < len(want.children); i++ {
		child := want.children[i]
		a.findLinks(join(at, child.Name), now.child(child.Name), child)
	}
}

func (a *apply) in(folder string, work func(dir int) error) error {
	f, err := a.open(folder, unix.S_IRWXU)
	if err != nil {
		return err
	}
	defer f.Close()
	return work(f.FD)
}

func (a *apply) prepare(ctx context.Context, at string, now, want *node) error {
	switch {
	case now == want || ctx.Err() != nil:
		return ctx.Err()
	case now.isFolder() && want.isFolder():
		for _, name := range names(now, want) {
			if err := a.prepare(ctx, join(at, name), now.child(name), want.child(name)); err != nil {
				return err
			}
		}
		a.steps = append(a.steps, step{path: at, now: now, want: want})
		return nil
	case want == nil:
		a.steps = append(a.steps, step{path: at, now: now})
		return nil
	}
	s := step{at, draftPrefix + rand.Text(), now, want}
	err := a.in(path.Dir(at), func(dir int) error { return a.build(ctx, dir, path.Dir(at)+"/"+s.draft, want) })
	if err == nil {
		a.steps = append(a.steps, s)
		return nil
	}
	if a.discard(path.Dir(at), s.draft); errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || ctx.Err() != nil {
		return fmt.Errorf("nothing is changed, since %s cannot be put back: %w", at, err)
	}
	a.Left = append(a.Left, Left{Path: at, Why: err.Error()})
	return nil
}

// build makes a file or a whole folder, in a folder that is open.
func (a *apply) build(ctx context.Context, dir int, at string, n *node) (err error) {
	name := path.Base(at)
	switch n.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		err = unix.Mkdirat(dir, name, 0o700)
	case unix.S_IFLNK:
		err = unix.Symlinkat(n.Target, dir, name)
	case unix.S_IFREG:
		err = a.buildFile(dir, at, n)
	default:
		err = unix.Mknodat(dir, name, n.Mode, int(n.Size))
	}
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	f, err := (&nofollow.File{FD: dir}).Below(name)
	if err != nil {
		return err
	}
	defer f.Close()
	if n.Mark != 0 {
		a.marked = append(a.marked, placed{at, n})
	}
	for _, child := range n.children {
		if err := a.build(ctx, f.FD, at+"/"+child.Name, child); err != nil {
			return err
		}
	}
	mode := n.Mode
	if (f.Stat.Uid != n.UID || f.Stat.Gid != n.GID) && unix.Fchownat(f.FD, "", int(n.UID), int(n.GID), unix.AT_EMPTY_PATH) != nil && !n.isFolder() {
		mode &^= unix.S_ISUID | unix.S_ISGID // it is the caller's now
	}
	switch {
	case n.isFolder():
		return setMode(f, mode|unix.S_IRWXU)
	case n.is(unix.S_IFLNK):
		return nil
	}
	return setMode(f, mode)
}

func (a *apply) buildFile(dir int, at string, n *node) error {
	id := fileID{n.Device, n.Inode}
	if other, found := a.links[id]; found && n.IsLinked && a.link(other, dir, path.Base(at), n) {
		return nil
	}
	fd, err := unix.Openat(dir, path.Base(at), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), n.Name)
	if a.links[id] = at; !n.IsLinked {
		delete(a.links, id)
	}
	return errors.Join(a.copyOut(f, n), f.Close())
}

// link reports whether a file has a node's content, and could be given another name.
func (a *apply) link(other string, dir int, name string, n *node) bool {
	f, err := openFile(other)
	if err != nil {
		return false
	}
	defer f.Close()
	var s unix.Stat_t
	if d, _, err := a.hash(io.Discard, f, n.Size+1); err != nil || d != n.Digest || unix.Fstat(int(f.Fd()), &s) != nil || s.Mode != n.Mode {
		return false
	}
	return unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", f.Fd()), dir, name, unix.AT_SYMLINK_FOLLOW) == nil
}

func (a *apply) syncDrafts(top *node) error {
	if !slices.ContainsFunc(a.steps, func(s step) bool { return s.draft != "" }) {
		return nil
	}
	for _, root := range top.children {
		f, err := os.Open(root.Name)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Syncfs(int(f.Fd())), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// discard removes a draft, if it is there. What it cannot, the next undo does.
func (a *apply) discard(folder, draft string) {
	_ = a.in(folder, func(dir int) error { return os.RemoveAll(fmt.Sprintf("/proc/self/fd/%d/%s", dir, draft)) })
}

var errJustChanged = errors.New("the host changed it just now")

func (a *apply) commit(s step) error {
	if s.now.isFolder() && s.want.isFolder() {
		if s.now.Mode != s.want.Mode {
			a.setLater(s.path, s.want.Mode)
		}
		return nil
	}
	return a.in(path.Dir(s.path), func(dir int) (err error) {
		if s.want == nil || s.now.isFolder() || s.now != nil && s.want.isFolder() {
			err = a.remove(dir, s.path, s.now)
		} else {
			err = isStill(dir, path.Base(s.path), s.now)
		}
		if err != nil || s.want == nil {
			return err
		}
		if err = unix.Renameat(dir, s.draft, dir, path.Base(s.path)); err == nil {
			a.restored(s.path, s.want)
		}
		return err
	})
}

func (a *apply) restored(at string, n *node) {
	if !n.isFolder() {
		a.Restored++
	} else if n.Mode&unix.S_IRWXU != unix.S_IRWXU {
		a.setLater(at, n.Mode)
	}
	for _, child := range n.children {
		a.restored(at+"/"+child.Name, child)
	}
}

// isStill checks that a name has the file that was listed, or none if there was none.
func isStill(dir int, name string, listed *node) error {
	var s unix.Stat_t
	err := unix.Fstatat(dir, name, &s, unix.AT_SYMLINK_NOFOLLOW)
	if listed == nil && errors.Is(err, os.ErrNotExist) || err == nil && isUnwritten(listed, nodeOf(name, &s)) {
		return nil
	}
	return errJustChanged
}

// remove takes away what was listed, and nothing that has come since.
func (a *apply) remove(dir int, at string, n *node) error {
	if !n.isFolder() {
		err := isStill(dir, n.Name, n)
		if err == nil {
			err = unix.Unlinkat(dir, n.Name, 0)
		}
		if err == nil {
			a.Removed++
		}
		return err
	}
	err := a.in(at, func(inside int) error {
		for _, child := range n.children {
			if err := a.remove(inside, at+"/"+child.Name, child); err != nil && !child.isFolder() {
				a.Left = append(a.Left, Left{Path: at + "/" + child.Name, Why: err.Error()})
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return unix.Unlinkat(dir, n.Name, unix.AT_REMOVEDIR)
}
