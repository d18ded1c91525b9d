package run

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/go-git/go-git/v5/plumbing/format/index"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

// Limits of --hide.
const (
	maxSearched = 2_000_000
	maxHidden   = 1000
	maxIndex    = 256 << 20
)

// A hiding is what patterns have matched in the workspace, by paths from its top.
type hiding struct {
	paths   []string
	tracked []string // those among them that git has
}

// findHidden matches patterns as those of a .gitignore would be.
func (p *Plan) findHidden(ctx context.Context, patterns []string) (h hiding, _ error) {
	s := p.sandbox
	if s == nil || len(patterns) == 0 || len(s.workspace) == 0 {
		return h, nil
	}
	top := s.workspace[0]
	root, err := nofollow.Open(top)
	if err != nil {
		return h, err
	}
	defer root.Close()
	inGit, used, opened := p.trackedFiles(), map[string]bool{}, map[string]bool{}
	unread := root.Walk(ctx, maxSearched, func(e *nofollow.Entry) bool {
		path, matches := e.Path[len(top)+1:], opened[filepath.Dir(e.Path)]
		for _, pattern := range patterns {
			glob, negated := strings.CutPrefix(pattern, "!")
			glob, subject := strings.TrimSuffix(strings.TrimPrefix(glob, top), "/"), e.Name
			if strings.Contains(glob, "/") {
				glob, subject = strings.TrimPrefix(strings.TrimPrefix(glob, "./"), "/"), path
			}
			if doublestar.MatchUnvalidated(glob, subject) {
				if used[pattern], matches = true, !negated; matches && subject != e.Name {
					s.pinFolders(filepath.Dir(e.Path))
				}
			}
		}
		// Were a folder of git's empty, git would commit that. So its files are hidden one by one.
		if matches && e.IsFolder && inGit[path] {
			opened[e.Path] = true
			s.pinFolders(e.Path)
			return true
		}
		if target := path; matches {
			if resolved := locate("/", e.Path); nofollow.Within(resolved, top) && resolved != top { // of a link, what it leads to
				target = resolved[len(top)+1:]
			}
			if h.paths = append(h.paths, slices.Compact([]string{path, target})...); inGit[target] {
				h.tracked = append(h.tracked, target)
			}
		}
		return !matches && e.Name != ".git"
	})
	switch {
	case len(unread) > 0:
		return h, fmt.Errorf("%s cannot be searched, or has over %d entries", unread[0], maxSearched)
	case len(h.paths) > maxHidden:
		return h, fmt.Errorf("the patterns match %d files, which is over the limit of %d (name their folders)", len(h.paths), maxHidden)
	}
	for _, pattern := range p.opts.Hidden { // a policy's are for many projects
		if !used[pattern] {
			p.notef("--hide %s matches nothing in %s", pattern, top)
		}
	}
	return h, nil
}

// trackedFiles has those in git's index, and their folders.
func (p *Plan) trackedFiles() map[string]bool {
	var decoded index.Index
	_ = index.NewDecoder(bytes.NewReader(p.read(p.ownGitDir()+"/index", maxIndex))).Decode(&decoded) // the entries come before what it may not know
	tracked := map[string]bool{}
	for _, entry := range decoded.Entries {
		for path := entry.Name; !tracked[path]; path = filepath.Dir(path) {
			tracked[path] = true
		}
	}
	return tracked
}

// hide covers each with an empty folder, or with a blank file that cannot be written. Call it with the user's rights.
func (p *Plan) hide(h hiding) error {
	s := p.sandbox
	for i, path := range h.paths {
		resolved := filepath.Join(s.workspace[0], path)
		info, err := os.Lstat(resolved)
		if err != nil || info.Mode().Type() == os.ModeSymlink {
			continue
		} else if !info.Mode().IsRegular() {
			s.vetoes = append(s.vetoes, s.cover(resolved)...)
			continue
		}
		// Git takes a file of another size for changed, without looking.
		size := info.Size()
		if !slices.Contains(h.tracked, path) {
			size = 0
		}
		blank, err := p.writeCopy(fmt.Sprint("hidden/", i), strings.Repeat("\n", int(min(size, maxSiftedSize))), info.Mode().Perm())
		if err == nil {
			err = os.Truncate(blank, size)
		}
		if err != nil {
			return err
		}
		s.vetoes = append(s.vetoes, mounts.Mount{Kind: mounts.ReadOnly, Path: resolved, Source: blank, IsFile: true})
	}
	if len(h.tracked) > 0 {
		p.notef("git tracks %s, so the task can still read what is committed there (--hide '!NAME' leaves a file alone)", some(h.tracked))
	}
	return nil
}

// pinFolders keeps a task from renaming a folder and those above it, after which the next run would not find what to hide.
func (s *sandbox) pinFolders(dir string) {
	for ; dir != s.workspace[0]; dir = filepath.Dir(dir) {
		if on := s.given.At(dir); on.Path != dir {
			s.given = append(s.given, mounts.Mount{Kind: on.Kind, Path: dir, Source: dir})
		}
	}
}
