package snapshot

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Left is a change that stays.
type Left struct {
	Path string `json:"path"`
	Why  string `json:"why"`
	// IsHistory says that it is a repository's, and no one file.
	IsHistory bool `json:"history,omitempty"`
}

// A merge works out what a workspace is to hold. Where it still has what one tree has, it gets what another has.
type merge struct {
	Query
	repositories map[string]use // by their git folders
	left         []Left
	settled      []placed // files that will be as they are wanted, whose marks are to be so too
}

type placed struct {
	path string
	*node
}

const changedSince = "the host or a later task has changed it since"

func (m *merge) leave(path, why string, now *node) *node {
	if m.covers(path) {
		m.left = append(m.left, Left{Path: path, Why: why})
	}
	return now
}

// at returns now itself where nothing is to change.
func (m *merge) at(path string, from, to, now *node) *node {
	switch {
	case sameTree(from, to) || !m.leadsTo(path):
		return now
	case from.isFolder() && !from.isListed() || to.isFolder() && !to.isListed() || now.isFolder() && !now.isListed():
		if same(from, to) && from.Unkept == to.Unkept || now == nil && to == nil {
			return now
		}
		return m.leave(path, "it could not be listed whole", now)
	case now.isFolder():
		return m.inFolder(path, from, to, now)
	case to.isFolder():
		return m.newFolder(path, from, to, now)
	case !m.covers(path):
		return now
	}
	return m.file(path, from, to, now)
}

// isAsLeft reports whether the host has no change at a path that putting something there would overwrite.
func (m *merge) isAsLeft(path string, from, to, now *node) bool {
	if now != nil || from == nil {
		return same(from, now)
	}
	// A folder and a file cannot change places in one step, so a crash can leave neither.
	return from.isFolder() != to.isFolder() || slices.Contains(m.Paths, path)
}

func (m *merge) file(path string, from, to, now *node) *node {
	o, isOthers := m.Run.Others[path]
	isHistory, staysQuietly := m.history(path, from, to)
	switch {
	case same(now, to):
		if to.isMarkable() && !isOthers && (from == nil || from.Changed != to.Changed || !same(from, to)) {
			m.settled = append(m.settled, placed{path, to})
		}
		return now
	case same(from, to), staysQuietly, isOthers && o.IsAlone && now != nil && !isHistory:
		return now
	case isOthers && now != nil && !isHistory:
		return m.leave(path, o.String()+" wrote it while the task ran", now)
	case !m.isAsLeft(path, from, to, now) && (!isHistory || now == nil):
		return m.leave(path, changedSince, now)
	case to != nil && to.Unkept != "":
		return m.leave(path, "it was not kept, since "+to.Unkept, now)
	case now != nil && from.Unkept != "":
		return m.leave(path, "it could not be brought back, since "+from.Unkept+" (delete it yourself)", now)
	case to.isMarkable():
		m.settled = append(m.settled, placed{path, to})
	}
	return to
}

func (m *merge) children(path string, from, to, now *node) (children []*node, differ bool) {
	for _, name := range names(from, to, now) {
		was, want := now.child(name), (*node)(nil)
		if !strings.HasPrefix(name, draftPrefix) || from.child(name) != nil || to.child(name) != nil { // or it is what a crash has left
			want = m.at(join(path, name), from.child(name), to.child(name), was)
		}
		if differ = differ || want != was; want != nil {
			children = append(children, want)
		}
	}
	return children, differ
}

// hasMode allows for a folder that was opened up, and then left so by a crash.
func hasMode(now, like *node) bool {
	return like.isFolder() && (now.Mode == like.Mode || now.Mode == like.Mode|unix.S_IRWXU)
}

func (m *merge) inFolder(path string, from, to, now *node) *node {
	if !from.isFolder() && !to.isFolder() {
		if same(from, to) {
			return now
		}
		return m.leave(path, changedSince, now)
	}
	want, differ := *now, false
	want.children, differ = m.children(path, from, to, now)
	switch {
	case !m.covers(path) || path == "":
	case to.isFolder() && (hasMode(now, from) || hasMode(now, to)):
		want.Mode = to.Mode
	case to.isFolder() && !same(from, to):
		m.leave(path, "the host has changed its mode since", now)
	case to.isFolder():
	case len(want.children) == 0 && (to == nil || to.Unkept == ""):
		if to.isMarkable() {
			m.settled = append(m.settled, placed{path, to})
		}
		return to
	case to != nil:
		m.leave(path, "a folder that is not empty has taken its place", now)
	}
	if !differ && want.Mode == now.Mode {
		return now
	}
	return &want
}

func (m *merge) newFolder(path string, from, to, now *node) *node {
	o, isOthers := m.Run.Others[path]
	isNamed := now == nil && len(m.Paths) > 0 && slices.ContainsFunc(m.Paths, func(named string) bool { return strings.HasPrefix(named, path+"/") })
	switch {
	case isOthers && now != nil:
		return m.leave(path, o.String()+" wrote it while the task ran", now)
	case !m.isAsLeft(path, from, to, now) && !isNamed:
		for below, p := range differences(path, from, to) {
			if p.to != nil && m.covers(below) {
				m.left = append(m.left, Left{Path: path, Why: changedSince})
				break
			}
		}
		return now
	case now != nil && from.Unkept != "":
		return m.leave(path, "it could not be brought back, since "+from.Unkept+" (delete it yourself)", now)
	}
	if from.isFolder() { // the host has deleted it, and asks for it by name
		from = nil
	}
	want := *to
	if want.children, _ = m.children(path, from, to, nil); len(want.children) == 0 && !m.covers(path) {
		return now
	}
	return &want
}
