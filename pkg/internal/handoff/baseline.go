package handoff

import (
	"bytes"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

// below returns the prefix of the paths in a folder.
func below(folder string) string { return strings.TrimSuffix(folder, "/") + "/" }

func (g *Guard) namesFolder(file string) bool { return g.Catalogue.NamesFolder(path.Base(file)) }

// takeBaselines notes what the host has in the files that run, before a task can change them.
func (g *Guard) takeBaselines(t *state.Task) {
	budget := maxBaselineBytes
	take := func(f *nofollow.File, err error) {
		if err != nil {
			return
		}
		defer f.Close()
		if s, err := g.examine(f, 0); err == nil && s.match.Urgent() && budget > 0 && (!s.mark.InForce || g.isClean(s)) {
			g.takeBaseline(s, t.Home, 0)
			budget -= len(s.content) + 4096
		}
	}
	walk := func(root string, enter func(*nofollow.Entry) bool) {
		f, err := nofollow.Open(root)
		if err != nil || !f.Is(unix.S_IFDIR) {
			take(f, err)
			return
		}
		defer f.Close()
		f.Walk(g.ctx, maxBaselineEntries, func(e *nofollow.Entry) bool {
			if m := g.Catalogue.Match(e.Path); !e.IsFolder && m.Urgent() && !m.Inert {
				take(e.Open())
			}
			return e.IsFolder && enter(e)
		})
	}
	for _, root := range t.Writable {
		walk(root, func(e *nofollow.Entry) bool {
			return !g.Catalogue.IsDependencies(e.Name) && !strings.HasSuffix(e.Path, ".git/objects")
		})
	}
	switch {
	case t.Home == "":
	case t.Confined: // it cannot write these, but may be able to write what they include
		take(nofollow.Open(t.Home + "/.gitconfig"))
		take(nofollow.Open(t.Home + "/.config/git/config"))
	default:
		walk(t.Home, func(e *nofollow.Entry) bool { return e.Name == ".config" || g.Catalogue.NamesFolder(e.Name) })
	}
}

// isClean reports whether a marked file is a config in which tasks have left no command.
func (g *Guard) isClean(s *subject) bool {
	if s.match.Config == nil || s.mark.Writers > 0 {
		return false
	}
	role, _, err := g.roleOf(s)
	return err == nil && role == client.RoleHarmless && s.hasOneName()
}

// takeBaseline makes a file's content its baseline, if no task writes it meanwhile.
func (g *Guard) takeBaseline(s *subject, home string, depth int) {
	if s.read() != nil || !s.whole() {
		return
	}
	after, err := g.marks.inspect(s.File)
	if err != nil || after.Writes != s.mark.Writes || after.InForce != s.mark.InForce {
		return
	}
	g.marks.track(s.File)
	g.setBaseline(s, home, depth)
}

func (g *Guard) setBaseline(s *subject, home string, depth int) {
	if earlier, found := g.baselines.Get(s.Path); !found || !bytes.Equal(earlier, s.content) {
		g.baselines.Put(s.Path, s.content)
	}
	g.followIncludes(s, home, depth)
}
