package snapshot

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/index"
)

// A repository's files depend on each other. If the host has committed on top of a task's commit, taking
// away only those that are the task's would break it. So what becomes of them is decided for all at once.

// A use is what the host has done with a repository, since the snapshot.
type use int

const (
	unused  use = iota
	fetched     // its objects may depend on the task's
	changed     // its history or its index is not the one that the task left
)

const maxIndex = 256 << 20

func isGitFolder(n *node) bool { return n.child("HEAD") != nil && n.child("objects").isFolder() }

// partOf sorts a path within a git folder: "objects", "remotes", "index", "history", or "" for a setting or a hook.
func partOf(inside string) string {
	first, rest, _ := strings.Cut(inside, "/")
	switch {
	case first == "worktrees":
		_, rest, _ = strings.Cut(rest, "/")
		return partOf(rest)
	case first == "objects", first == "lfs":
		return "objects"
	case inside == "index":
		return "index"
	case inside == "FETCH_HEAD", strings.Contains(inside, "refs/remotes/"), strings.Contains(inside, "refs/tags/"):
		return "remotes"
	case first == "refs", first == "logs", first == "reftable", inside == "packed-refs", inside == "shallow", inside == "COMMIT_EDITMSG", strings.HasSuffix(inside, "HEAD"), strings.HasPrefix(inside, "sharedindex."):
		return "history"
	}
	return ""
}

// findRepositories notes those that the host or the task has changed, and what the host has done with each.
func (m *merge) findRepositories(s *Store, at string, from, to, now *node) {
	if sameTree(from, to) || !now.isFolder() {
		return
	}
	if isGitFolder(now) {
		m.repositories[at] = m.useOf(s, at, from, to, now)
	}
	for _, child := range now.children {
		if child.isFolder() && (child.Name != "objects" || !isGitFolder(now)) {
			m.findRepositories(s, join(at, child.Name), from.child(child.Name), to.child(child.Name), child)
		}
	}
}

func (m *merge) useOf(s *Store, at string, from, to, now *node) (u use) {
	note := func(file string, p pair) {
		switch part := partOf(strings.TrimPrefix(file, at+"/")); {
		case p.from.isFolder() || p.to.isFolder() || strings.HasPrefix(path.Base(file), draftPrefix) || strings.Contains(file[len(at):], "/"+draftPrefix):
		case part == "objects", part == "remotes":
			u = max(u, fetched)
		case part == "history", part == "index":
			u = changed
		}
	}
	isTasks := false
	for file, p := range differences(at, from, to) {
		if _, isOthers := m.Run.Others[file]; !isOthers {
			isTasks = isTasks || !p.from.isFolder() && !p.to.isFolder()
		} else if path.Base(file) != "index" { // an editor's `git status` rewrites that
			note(file, p)
		}
	}
	if !isTasks {
		return changed
	}
	for file, p := range differences(at, from, now) {
		wanted := to
		for name := range strings.SplitSeq(strings.TrimPrefix(file, at+"/"), "/") {
			wanted = wanted.child(name)
		}
		if !same(wanted, p.to) && (path.Base(file) != "index" || !s.isSameIndex(file, p.to, p.from, wanted)) {
			note(file, p)
		}
	}
	return u
}

// isSameIndex reports whether an index stages what one of the kept ones does, whatever times it has.
func (s *Store) isSameIndex(file string, now *node, kept ...*node) bool {
	entriesOf := func(content []byte) []*index.Entry {
		var decoded index.Index
		if index.NewDecoder(bytes.NewReader(content)).Decode(&decoded) != nil {
			return nil
		}
		return append(decoded.Entries, new(index.Entry)) // so that an empty one is not nil
	}
	if !now.isFile() || now.Size > maxIndex {
		return false
	}
	staged := entriesOf(readFile(file, maxIndex))
	return staged != nil && slices.ContainsFunc(kept, func(k *node) bool {
		if !k.isFile() || k.Size > maxIndex {
			return false
		}
		content, _ := s.read(k.Digest) // what cannot be read is another
		return slices.EqualFunc(staged, entriesOf(content), func(a, b *index.Entry) bool {
			return a.Name == b.Name && a.Hash == b.Hash && a.Mode == b.Mode && a.Stage == b.Stage && a.IntentToAdd == b.IntentToAdd
		})
	})
}

// history says whether a file is an index that is put back whoever refreshed it last, or is one that stays with its repository's history.
func (m *merge) history(file string, from, to *node) (isIndex, stays bool) {
	for at := path.Dir(file); len(m.repositories) > 0 && at != "/" && at != "."; at = path.Dir(at) {
		u, found := m.repositories[at]
		if !found {
			continue
		}
		switch part := partOf(file[len(at)+1:]); {
		case part == "objects":
			return false, u != unused && to == nil
		case u != changed:
			return part == "index" && from != nil, false
		case part == "" && (to != nil || file != at+"/config"):
			return false, false
		}
		if _, isOthers := m.Run.Others[file]; !isOthers && !same(from, to) && m.covers(file) && !slices.ContainsFunc(m.left, func(l Left) bool { return l.Path == at }) {
			m.left = append(m.left, Left{at, "the host has committed, staged, branched or packed there too, so its history stays, with the task's commits (git log shows them, and git revert or git reset takes them back)", true})
		}
		return false, true
	}
	return false, false
}
