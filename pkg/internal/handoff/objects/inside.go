package objects

import (
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/idxfile"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/storage/filesystem"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/handoff/catalogue"
	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

var objectName = regexp.MustCompile(`\b[0-9a-f]{40}\b`)

// Inside is the process that Read starts.
func Inside() error {
	var q Query
	if err := errors.Join(unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: maxMemory, Max: maxMemory}), gob.NewDecoder(os.Stdin).Decode(&q)); err != nil {
		return err
	}
	output := gob.NewEncoder(os.Stdout)
	return find(q, func(b Blob) error { return output.Encode(b) })
}

type search struct {
	Query
	store   *filesystem.Storage
	added   map[plumbing.Hash]bool // by the task
	visited map[place]bool
	found   func(Blob) error
	fault   error // the first; one bad object must not hide the others
}

// A place is an object with all that a pattern can give of its path.
type place struct {
	object plumbing.Hash
	end    kernel.Pattern
	mode   filemode.FileMode
}

func find(q Query, found func(Blob) error) error {
	s := &search{Query: q, added: map[plumbing.Hash]bool{}, visited: map[place]bool{}, found: found}
	s.store = filesystem.NewStorageWithOptions(folder{root: q.Folder}, cache.NewObjectLRUDefault(), filesystem.Options{LargeObjectThreshold: 16 << 20, MaxOpenDescriptors: 64})
	defer s.store.Close()
	for _, name := range q.Loose {
		s.added[plumbing.NewHash(name)] = true
	}
	for _, pack := range q.Packs {
		s.note(s.addPack(pack))
	}
	if len(q.Packs) > 0 {
		s.subtractHosts()
	}
	for name := range s.added {
		if commit, err := object.GetCommit(s.store, name); err == nil { // most are of other types
			s.searchCommit(commit)
		}
	}
	if index, err := s.store.Index(); err == nil { // the library does not read every kind
		for _, e := range index.Entries {
			if s.added[e.Hash] {
				s.consider(e.Name, e.Mode, e.Hash, s.headTrees)
			}
		}
	}
	return s.fault
}

func (s *search) note(err error) {
	if s.fault == nil {
		s.fault = err
	}
}

func (s *search) addPack(name string) error {
	f, err := folder{root: s.Folder}.open("objects/pack/" + name + ".idx")
	if err != nil {
		return err
	}
	defer f.Close()
	index := idxfile.NewMemoryIndex()
	if err := idxfile.NewDecoder(f).Decode(index); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	entries, err := index.Entries()
	for err == nil {
		var e *idxfile.Entry
		if e, err = entries.Next(); err == nil {
			s.added[e.Hash] = true
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// subtractHosts takes out of added all that the host's commits lead to. It goes no further than what the task has packed.
func (s *search) subtractHosts() {
	var queue []plumbing.Hash
	for _, tip := range s.Tips {
		queue = append(queue, plumbing.NewHash(tip))
	}
	reach := func(name plumbing.Hash) {
		if s.added[name] {
			delete(s.added, name)
			queue = append(queue, name)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		delete(s.added, queue[0])
		switch o, _ := object.GetObject(s.store, queue[0]); o := o.(type) { // what cannot be read stays the task's
		case *object.Tag:
			reach(o.Target)
		case *object.Commit:
			for _, name := range append(o.ParentHashes, o.TreeHash) {
				reach(name)
			}
		case *object.Tree:
			for _, e := range o.Entries {
				if e.Mode == filemode.Dir {
					reach(e.Hash)
				}
				delete(s.added, e.Hash)
			}
		}
	}
}

func (s *search) treesOf(commits ...plumbing.Hash) (trees []*object.Tree) {
	for _, name := range commits[:min(len(commits), 8)] {
		if commit, err := object.GetCommit(s.store, name); err == nil { // without it, every entry is new
			if tree, err := commit.Tree(); err == nil {
				trees = append(trees, tree)
			}
		}
	}
	return trees
}

func (s *search) headTrees() []*object.Tree {
	head, err := s.store.Reference(plumbing.HEAD)
	if err == nil && head.Type() == plumbing.SymbolicReference {
		head, err = s.store.Reference(head.Target())
	}
	if err != nil {
		return nil
	}
	return s.treesOf(head.Hash())
}

// searchCommit takes for the task's all that differs from the parents, whoever wrote the objects:
// a commit can give an earlier blob a mode or a name under which it runs.
func (s *search) searchCommit(commit *object.Commit) {
	parents := s.treesOf(commit.ParentHashes...)
	var descend func(folder string, name plumbing.Hash, before []*object.Tree, depth int)
	descend = func(folder string, name plumbing.Hash, before []*object.Tree, depth int) {
		tree, err := object.GetTree(s.store, name)
		if depth > maxDepth {
			err = fmt.Errorf("a tree is nested past the limit of %d levels", maxDepth)
		}
		if err != nil {
			s.note(err)
			return
		}
		had := map[object.TreeEntry]bool{}
		for _, earlier := range before {
			for _, e := range earlier.Entries {
				had[e] = true
			}
		}
		for _, e := range tree.Entries {
			switch file := path.Join(folder, e.Name); {
			case had[e]:
			case e.Mode != filemode.Dir:
				s.consider(file, e.Mode, e.Hash, func() []*object.Tree { return parents })
			case s.isNews(file, e.Mode, e.Hash):
				descend(file, e.Hash, subtrees(before, e.Name), depth+1)
			}
		}
	}
	descend(".", commit.TreeHash, parents, 0)
}

func subtrees(trees []*object.Tree, name string) (found []*object.Tree) {
	for _, tree := range trees {
		if subtree, err := tree.Tree(name); err == nil {
			found = append(found, subtree)
		}
	}
	return found
}

func (s *search) isNews(file string, mode filemode.FileMode, name plumbing.Hash) bool {
	at := place{name, catalogue.Candidates("/" + file)[0], mode}
	seen := s.visited[at]
	s.visited[at] = true
	return !seen
}

func (s *search) consider(file string, mode filemode.FileMode, name plumbing.Hash, before func() []*object.Tree) {
	if !mode.IsFile() || !s.isNews(file, mode, name) {
		return
	}
	named := slices.ContainsFunc(catalogue.Candidates("/"+file), func(p kernel.Pattern) bool { return s.Named[p] })
	if !named && mode != filemode.Executable && mode != filemode.Symlink {
		return
	}
	b, err := s.read(name)
	if err != nil {
		s.note(fmt.Errorf("%.100q: %w", file, err))
		return
	}
	if b.Path = file; mode == filemode.Symlink {
		b.Digest, b.Content = fmt.Sprintf("sha256:%x", sha256.Sum256(append([]byte(LinkPrefix), b.Content...))), nil
	} else if b.Content != nil {
		for _, tree := range before() {
			if e, err := tree.FindEntry(file); err == nil {
				earlier, _ := s.read(e.Hash) // without it, every entry is new
				b.Before = append(b.Before, earlier.Content)
			}
		}
	}
	s.note(s.found(b))
}

func (s *search) read(name plumbing.Hash) (b Blob, err error) {
	blob, err := object.GetBlob(s.store, name)
	if err != nil {
		return b, err
	} else if blob.Size > MaxSize {
		return b, errors.New("it is over the limit of 256 MiB")
	}
	r, err := blob.Reader()
	if err != nil {
		return b, err
	}
	defer r.Close()
	hash := sha256.New()
	if blob.Size <= formats.MaxSize {
		b.Content, err = io.ReadAll(io.TeeReader(io.LimitReader(r, blob.Size), hash))
	} else {
		_, err = io.Copy(hash, io.LimitReader(r, blob.Size))
	}
	b.Size, b.Digest = blob.Size, fmt.Sprintf("sha256:%x", hash.Sum(nil))
	return b, err
}
