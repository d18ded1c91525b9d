package handoff

import (
	"bytes"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

// below returns the prefix of the paths in a folder.
func below(folder string) string { return strings.TrimSuffix(folder, "/") + "/" }

func (g *Guard) namesFolder(file string) bool { return g.Catalogue.NamesFolder(path.Base(file)) }

// takeBaselines notes what the host has in the files that run, before a task can change them.
func (g *Guard) takeBaselines(t *state.Task) {
	budget, scripts, toHash := maxBaselineBytes, maxBaselineBytes, int64(maxOriginalBytes)
	var found []repository
	take := func(f *nofollow.File, err error) {
		if err != nil {
			return
		}
		defer f.Close()
		s, err := g.examine(f, 0)
		if err == nil {
			_, err = g.judgeSuspect(s)
		}
		if err == nil && s.match.Urgent() && budget > 0 && (!s.mark.InForce || g.isClean(s)) {
			g.takeBaseline(s, t.Home, 0)
			budget -= len(s.content) + 4096
		}
		if err == nil && s.Stat.Size <= toHash {
			toHash -= g.noteOriginal(s, &scripts)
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
			if m := g.Catalogue.Match(e.Path); !e.IsFolder && !m.Inert && (m.Urgent() || m.Entry || isProgramOrLink(e)) {
				take(e.Open())
			}
			if e.Name == ".git" && g.Kernel != nil && len(found) < maxRepositories {
				if r, is := g.repositoryOf(e.Path); is {
					found = append(found, r)
				}
			}
			return e.IsFolder && enter(e)
		})
	}
	for _, root := range t.Writable {
		walk(root, func(e *nofollow.Entry) bool {
			return !g.Catalogue.IsDependencies(e.Name) && !strings.HasSuffix(e.Path, ".git/objects")
		})
	}
	if len(found) > 0 {
		g.repositories.Put(layoutKey(t), found)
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

func isProgramOrLink(e *nofollow.Entry) bool {
	s, err := e.Stat()
	return err == nil && s.Mode&0o111 != 0 // as every link's is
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
	g.noteOriginal(s, new(formats.MaxSize))
	g.setBaseline(s, home, depth)
}

func (g *Guard) setBaseline(s *subject, home string, depth int) {
	if earlier, found := g.baselines.Get(s.Path); !found || !bytes.Equal(earlier, s.content) {
		g.baselines.Put(s.Path, s.content)
	}
	g.followIncludes(s, home, depth)
}
