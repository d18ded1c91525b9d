package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

const (
	maxFiles = 2_000_000
	maxPath  = unix.PathMax - 300 // of a folder, so that any name in it still fits
	// racy is how far the clock that stamps files may lag.
	racy = 20 * time.Millisecond
)

var errTooMany = fmt.Errorf("the workspace has more than %d files", maxFiles)

// A walk reads a workspace. It first lists it, and then reads the files that no known tree vouches for.
type walk struct {
	*Store
	folders
	began   time.Time
	files   int
	bytes   int64
	pending []pending
}

type pending struct {
	path string
	*node
	known []*node // at that path
}

// list makes a tree in which the pending files have no digests yet. Close the walk when that is done with.
func (w *walk) list(ctx context.Context, roots []string, known ...*node) (*node, error) {
	top := &node{Mode: unix.S_IFDIR}
	w.began = time.Now()
	for _, root := range slices.Sorted(slices.Values(roots)) {
		f, err := w.open(root, 0)
		if err != nil {
			return nil, &os.PathError{Op: "open", Path: root, Err: err}
		}
		n := nodeOf(root, &f.Stat)
		f.Close()
		if w.listFolder(ctx, root, n, childrenAt(known, root)); n.Unkept != "" {
			return nil, fmt.Errorf("%s: %s", root, n.Unkept)
		}
		top.children = append(top.children, n)
	}
	return top, ctx.Err()
}

func childrenAt(folders []*node, name string) (children []*node) {
	for _, folder := range folders {
		if child := folder.child(name); child != nil {
			children = append(children, child)
		}
	}
	return children
}

func (w *walk) listFolder(ctx context.Context, path string, folder *node, known []*node) {
	var err error
	switch {
	case len(path) > maxPath:
		err = errors.New("its path is too long")
	case w.files > maxFiles && len(known) == 0:
		err = errTooMany
	case ctx.Err() == nil:
		folder.children, err = w.entries(path)
	}
	if err != nil {
		folder.children, folder.Unkept = nil, "it cannot be listed: "+err.Error()
	}
	for _, n := range folder.children {
		before := childrenAt(known, n.Name)
		at := slices.IndexFunc(before, func(k *node) bool {
			return isUnwritten(k, n) && k.Changed == n.Changed && !k.IsRacy && k.Unkept == ""
		})
		if w.files++; n.isFile() {
			w.bytes += n.Size
		}
		switch {
		case n.isFolder():
			w.listFolder(ctx, path+"/"+n.Name, n, before)
		case at >= 0:
			*n = *before[at]
		case n.isMarkable():
			w.pending = append(w.pending, pending{path + "/" + n.Name, n, before})
		}
	}
}

func (w *walk) entries(path string) (entries []*node, _ error) {
	f, err := w.open(path, unix.S_IRUSR|unix.S_IXUSR)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	r, err := f.Reader()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	all, err := r.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	slices.Sort(all)
	for _, name := range all {
		var s unix.Stat_t
		err := unix.Fstatat(f.FD, name, &s, unix.AT_SYMLINK_NOFOLLOW)
		n := nodeOf(name, &s)
		if err == nil && n.is(unix.S_IFLNK) {
			var length int
			length, err = unix.Readlinkat(f.FD, name, w.scratch()[:unix.PathMax])
			n.Target = string(w.buffer[:max(length, 0)])
		}
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		w.noteIfRacy(n)
		entries = append(entries, n)
	}
	return entries, nil
}

func (w *walk) noteIfRacy(n *node) {
	margin := racy
	if n.Changed%int64(time.Second) == 0 { // the file system keeps only seconds, or pairs of them
		margin = 2 * time.Second
	}
	n.IsRacy = n.Changed > w.began.Add(-margin).UnixNano()
}

// read gives a pending file its digest. One that cannot be opened becomes unkept.
func (w *walk) read(p pending, digestOf func(f *os.File, size int64) (digest, int64, error)) error {
	f, err := openFile(p.path)
	if err != nil {
		p.Unkept = "it cannot be read: " + err.Error()
		return nil
	}
	defer f.Close()
	var s unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &s); err != nil {
		return err
	}
	*p.node = *nodeOf(p.Name, &s)
	w.noteIfRacy(p.node)
	d, size, err := digestOf(f, p.Size)
	if err == nil {
		p.Digest, p.Size = d, size
	}
	return err
}

// compare reads the pending files that may equal a known one, and keeps nothing.
func (w *walk) compare(ctx context.Context) error {
	for _, p := range w.pending {
		if p.isFile() && ctx.Err() == nil && slices.ContainsFunc(p.known, func(k *node) bool { return k.Size == p.Size && k.Digest != digest{} }) {
			if err := w.read(p, func(f *os.File, size int64) (digest, int64, error) { return w.hash(io.Discard, f, size) }); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// Limits say how much a snapshot may copy, and what follows if that or the disk is not enough.
type limits struct {
	copied  int64 // bytes; reflinks do not count
	inParts bool  // what does not fit is left out, from the largest
}

// keep puts the pending files in the store, and notes their marks.
func (w *walk) keep(ctx context.Context, l limits) error {
	files, left := slices.DeleteFunc(slices.Clone(w.pending), func(p pending) bool { return !p.isFile() }), l.copied
	progress := Progress{Files: len(files)}
	for _, p := range files {
		progress.Bytes += p.Size
	}
	spend := func(size int64) error {
		if size > left {
			return fmt.Errorf("%w: more than %s would have to be copied", errNoRoom, text.Bytes(uint64(l.copied)))
		}
		return w.checkRoom(size)
	}
	if l.inParts {
		slices.SortStableFunc(files, func(a, b pending) int { return int(max(a.Size, smallFile)>>10 - max(b.Size, smallFile)>>10) })
	} else if w.isEmpty() && progress.Bytes > smallFile && !w.canClone(files) {
		if err := spend(progress.Bytes); err != nil {
			return err
		}
	}
	for _, p := range files {
		w.Progress(progress)
		progress.FilesDone, progress.BytesDone = progress.FilesDone+1, progress.BytesDone+p.Size
		err := w.read(p, func(f *os.File, size int64) (digest, int64, error) {
			return w.addFile(f, size, func(size int64) (err error) {
				if err = spend(size); err == nil {
					left -= size
				}
				return err
			})
		})
		if l.inParts && (errors.Is(err, errNoRoom) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) {
			p.Unkept, err = "there was no room for it", nil
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return fmt.Errorf("keep %s: %w", p.path, err)
		}
	}
	w.Progress(progress)
	return w.noteMarks(ctx)
}

func (w *walk) canClone(files []pending) bool {
	largest := slices.MaxFunc(files, func(a, b pending) int { return int(a.Size>>10 - b.Size>>10) })
	from, err := openFile(largest.path)
	if err != nil {
		return false
	}
	defer from.Close()
	to, err := os.CreateTemp(w.objects.folder, "")
	if err != nil {
		return false
	}
	defer to.Close()
	return os.Remove(to.Name()) == nil && clone(to, from)
}

func (w *walk) noteMarks(ctx context.Context) error {
	for batch := range slices.Chunk(w.pending, client.MaxMarks) {
		paths := make([]string, len(batch))
		for i, p := range batch {
			paths[i] = p.path
		}
		marks, err := w.Daemon.Marks(ctx, paths)
		if err != nil {
			return fmt.Errorf("ask which files tasks wrote: %w", err)
		}
		for i, p := range batch {
			p.Mark, p.Writer = marks[i].Mark, marks[i].Task
		}
	}
	return nil
}
