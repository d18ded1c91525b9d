package snapshot

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

// maxCopied is for a snapshot that nobody asked for, and for what a task leaves.
const maxCopied = 4 << 30

// A Run is a task that has a snapshot.
type Run struct {
	record
	Taken   time.Time `json:"taken"`
	Running bool      `json:"running"`

	folder string
	fault  error    // why its record cannot be read
	held   *os.File // while its task runs
}

type record struct {
	Format  int      `json:"-" cbor:"format"`
	Task    string   `json:"task"`
	Project string   `json:"project"`
	Roots   []string `json:"folders"`
	Files   int      `json:"files"`
	Bytes   int64    `json:"bytes"`
	Undone  bool     `json:"undone"`
	// IsExact says that the kernel marks what the task writes, and nothing else.
	IsExact bool   `json:"-" cbor:"exact"`
	Before  digest `json:"-" cbor:"before"`
	After   digest `json:"-" cbor:"after"`
	// Others says of each file that changed while the task ran, and not by the task alone, who wrote it.
	Others map[string]other `json:"-" cbor:"others"`
	// HostWrote is kept only while there is no After.
	HostWrote map[string]bool `json:"-" cbor:"host,omitempty"`
}

type other struct {
	Task    string // or else the host
	IsAlone bool   // this run's task is known not to have written it last
}

func (r *Run) store() string      { return filepath.Dir(filepath.Dir(r.folder)) }
func (r *Run) recordPath() string { return filepath.Join(r.folder, "record") }

// runsIn returns the newest first.
func runsIn(folder string) (runs []*Run) {
	entries, _ := os.ReadDir(folder) // then there are none
	for _, entry := range slices.Backward(entries) {
		if taken, err := strconv.ParseInt(entry.Name(), 10, 64); err == nil {
			r := &Run{Taken: time.Unix(0, taken).UTC(), folder: filepath.Join(folder, entry.Name())}
			r.load()
			runs = append(runs, r)
		}
	}
	return runs
}

func (r *Run) load() {
	held, busy := lockFolder(r.folder, unix.LOCK_SH|unix.LOCK_NB)
	if r.Running = errors.Is(busy, unix.EWOULDBLOCK); busy == nil {
		_ = held.Close()
	}
	content, err := os.ReadFile(r.recordPath())
	switch r.record, r.fault = (record{}), nil; {
	case errors.Is(err, os.ErrNotExist):
	case err != nil:
		r.fault = err
	case decoding.Unmarshal(content, &r.record) != nil:
		r.record, r.fault = record{}, fmt.Errorf("%w: %s cannot be read", errDamaged, r.recordPath())
	case r.Format != format:
		r.fault = fmt.Errorf("%s is from a later release of Seamwall", r.recordPath())
	}
}

func (r *Run) save() error {
	content, err := encoding.Marshal(&r.record)
	if err != nil {
		return err
	}
	f, err := os.Create(r.recordPath() + ".new")
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), r.recordPath())
}

// trees refuses a record that a task without a sandbox has written. Every object is then checked against its digest.
func (s *Store) trees(ctx context.Context, r *Run) (before, after *node, err error) {
	path, err := filepath.EvalSymlinks(r.recordPath())
	if err = errors.Join(r.fault, err); err != nil {
		return nil, nil, err
	}
	if marks, err := s.Daemon.Marks(ctx, []string{path}); err != nil {
		return nil, nil, err
	} else if marks[0].Mark != 0 {
		return nil, nil, fmt.Errorf("%w: a task has written %s", errDamaged, path)
	}
	if before, err = s.tree(r.Before); err == nil {
		after, err = s.tree(r.After)
	}
	return before, after, err
}

// Take keeps the folders of a project's workspace. It also returns the paths that it could not read.
// If the snapshot is optional, it refuses one that would have to copy much. Call Begin or Discard next.
func (u User) Take(ctx context.Context, project string, roots []string, isOptional bool) (r *Run, unread []string, err error) {
	err = u.with(filepath.Join(u.folder(), layout.ProjectName(project)), 0, func(s *Store) error {
		var known []*node
		for _, last := range runsIn(s.runsFolder()) {
			if before, after, err := s.trees(ctx, last); err == nil && slices.Equal(last.Roots, roots) { // or else all is read again
				known = []*node{after, before}
				break
			}
		}
		w, l := &walk{Store: s}, limits{copied: math.MaxInt64}
		if isOptional {
			l.copied = maxCopied
		}
		tree, err := w.list(ctx, roots, known...)
		if err == nil && w.files > maxFiles {
			err = errTooMany
		}
		if err = w.finish(ctx, tree, l, err); err != nil {
			return err
		}
		unread = unkept("", tree)
		r = &Run{record: record{Format: format, Project: project, Roots: roots, Files: w.files, Bytes: w.bytes, Before: tree.Digest}, Taken: time.Now().UTC()}
		r.folder = filepath.Join(s.runsFolder(), strconv.FormatInt(r.Taken.UnixNano(), 10))
		if err = os.Mkdir(r.folder, 0o700); err == nil {
			r.held, err = lockFolder(r.folder, unix.LOCK_EX)
		}
		if err != nil {
			return err
		}
		return r.save()
	})
	if err != nil {
		return nil, nil, errors.Join(err, u.Discard(r))
	}
	return r, unread, nil
}

// finish keeps a listed tree, unless listing it failed, and leaves nothing of one that it could not keep.
func (w *walk) finish(ctx context.Context, tree *node, l limits, err error) error {
	if err == nil {
		err = w.keep(ctx, l)
	}
	if err = errors.Join(err, w.close()); err == nil {
		err = w.addTree(tree)
	}
	if err == nil {
		err = w.sync()
	}
	if err != nil && len(w.added) > 0 {
		err = errors.Join(err, w.collect())
	}
	return err
}

func unkept(path string, n *node) (paths []string) {
	if n.Unkept != "" {
		return []string{path}
	}
	for _, child := range n.children {
		if child.Unkept != "" || child.isFolder() {
			paths = append(paths, unkept(join(path, child.Name), child)...)
		}
	}
	return paths
}

// Begin names the task. If it is exact, the kernel marks what that writes and nothing else.
func (r *Run) Begin(task string, isExact bool) error {
	r.Task, r.IsExact = task, isExact
	return r.save()
}

// Discard is for a run whose task did not start, and may take nil.
func (u User) Discard(r *Run) (err error) {
	if r != nil && r.held != nil {
		err = errors.Join(os.Remove(r.recordPath()), r.held.Close())
	}
	return errors.Join(err, u.expire())
}

// End keeps the workspace as the task has left it, and returns how many files the task changed.
func (u User) End(ctx context.Context, r *Run, host *HostWrites) (changed int, err error) {
	err = u.with(r.store(), 0, func(s *Store) error {
		before, after, err := s.end(ctx, r, func(path string, _ *node) bool { return host.wrote(path) })
		for path, p := range differences("", before, after) {
			if err == nil && (p.from != nil && !p.from.isFolder() || !p.to.isFolder() && p.to != nil) && !r.Others[path].IsAlone {
				changed++
			}
		}
		if err != nil && host != nil { // for the next try
			r.HostWrote = host.paths
			err = errors.Join(err, r.save())
		}
		return err
	})
	return changed, errors.Join(err, r.held.Close(), u.expire())
}

func (s *Store) end(ctx context.Context, r *Run, hostWrote func(string, *node) bool) (before, after *node, err error) {
	if before, _, err = s.trees(ctx, r); err != nil {
		return nil, nil, err
	}
	w := &walk{Store: s}
	after, err = w.list(ctx, r.Roots, before)
	if err = w.finish(ctx, after, limits{copied: maxCopied, inParts: true}, err); err != nil {
		return nil, nil, err
	}
	r.Others = r.othersIn(before, after, hostWrote)
	r.After, r.HostWrote = after.Digest, nil
	return before, after, r.save()
}

// othersIn cannot tell who deleted or renamed a file, or who made a folder or changed a mode. Undoing those loses no content.
func (r *Run) othersIn(before, after *node, hostWrote func(string, *node) bool) map[string]other {
	others, kept := map[string]other{}, map[fileID]bool{}
	before.eachFile(func(n *node) { kept[fileID{n.Device, n.Inode}] = true })
	// A sandbox can only copy a file in from elsewhere.
	wasMovedIn := func(path string, n *node) bool {
		b, isKnown := birthOf(unix.AT_FDCWD, path)
		return isKnown && !kept[fileID{n.Device, n.Inode}] && time.Unix(b.at.Sec, int64(b.at.Nsec)).Before(r.Taken.Add(-racy))
	}
	for path, p := range differences("", before, after) {
		switch {
		case !p.to.isMarkable() || sameContent(p.from, p.to):
		case r.IsExact && p.to.Writer != r.Task && (p.from != nil || p.to.Size > 0): // a file that is made for reading gets no mark
			o := other{Task: p.to.Writer, IsAlone: true}
			if p.from != nil && p.from.Writer == p.to.Writer { // the host's write leaves an earlier mark as it is
				o.Task = ""
			}
			others[path] = o
		case hostWrote(path, p.to), wasMovedIn(path, p.to):
			others[path] = other{}
		}
	}
	return others
}
