package run

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

// Limits of --hide.
const (
	maxSearched = 2_000_000
	maxHidden   = 1000
)

// hide covers what patterns match in the workspace, as those of a .gitignore would. It returns their paths from its top.
func (p *Plan) hide(ctx context.Context, patterns []string) (hidden []string, _ error) {
	s := p.sandbox
	if len(patterns) == 0 || len(s.workspace) == 0 {
		return nil, nil
	}
	top := s.workspace[0]
	root, err := nofollow.Open(top)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	globs, used := make([]string, len(patterns)), make([]bool, len(patterns))
	for i, pattern := range patterns {
		globs[i] = strings.TrimSuffix(strings.TrimPrefix(pattern, top), "/")
	}
	unread := root.Walk(ctx, maxSearched, func(e *nofollow.Entry) bool {
		path, matches := e.Path[len(top)+1:], false
		for i, glob := range globs {
			if !strings.Contains(glob, "/") && doublestar.MatchUnvalidated(glob, e.Name) {
				used[i], matches = true, true
			} else if strings.Contains(glob, "/") && doublestar.MatchUnvalidated(strings.TrimPrefix(strings.TrimPrefix(glob, "./"), "/"), path) {
				used[i], matches = true, true
				s.pinFolders(e.Path)
			}
		}
		if matches {
			hidden = append(hidden, path)
		}
		return !matches && e.Name != ".git"
	})
	switch {
	case len(unread) > 0:
		return nil, fmt.Errorf("%s cannot be searched, or has over %d entries", unread[0], maxSearched)
	case len(hidden) > maxHidden:
		return nil, fmt.Errorf("the patterns match %d files, which is over the limit of %d (name their folders)", len(hidden), maxHidden)
	}
	for i, pattern := range patterns {
		if !used[i] && slices.Contains(p.opts.Hidden, pattern) { // a policy's are for many projects
			p.notef("--hide %s matches nothing in %s", pattern, top)
		}
	}
	index := p.read(p.ownGitDir()+"/index", 64<<20)
	for _, path := range hidden {
		if target := locate(top, path); target != top && nofollow.Within(target, top) { // of a link, what it leads to
			if s.vetoes = append(s.vetoes, s.cover(target)...); target != top+"/"+path {
				hidden = append(hidden, target[len(top)+1:])
			}
		}
		if bytes.Contains(index, []byte(string(rune(len(path)))+path+"\x00")) || bytes.Contains(index, []byte(path+"/")) {
			p.notef("git tracks %s, so the task can still read it from the repository (git rm --cached, and change the secret)", path)
		}
	}
	return hidden, nil
}

// pinFolders keeps a task from renaming those above a file, after which the next run would not find it to hide.
func (s *sandbox) pinFolders(file string) {
	for dir := filepath.Dir(file); dir != s.workspace[0]; dir = filepath.Dir(dir) {
		if on := s.given.At(dir); on.Path != dir {
			s.given = append(s.given, mounts.Mount{Kind: on.Kind, Path: dir, Source: dir})
		}
	}
}
