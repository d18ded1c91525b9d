package handoff

import (
	"bytes"
	"path"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/handoff/catalogue"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// An include is a file that a config includes. A task can replace it, or make
// it later, so it is known by its name.
type include struct {
	Path string `json:"path"` // the latest of that name
	Like string `json:"like"` // a path that the catalogue takes for its kind of config
}

func nameOf(file string) string { return strings.ToLower(path.Base(file)) }

// followIncludes has each file that a baseline includes judged as that config is.
func (g *Guard) followIncludes(s *subject, home string, depth int) {
	c := s.match.Config
	if c == nil || len(c.Includes) == 0 || depth >= maxIncludeDepth {
		return
	}
	entries, _ := c.Format.Entries(s.content, c.Includes) // what comes before a fault is still obeyed
	for _, entry := range entries[:min(len(entries), maxIncludes)] {
		target := entry.Value
		if rest, ok := strings.CutPrefix(target, "~/"); ok {
			target = home + "/" + rest
		} else if !path.IsAbs(target) {
			target = path.Join(path.Dir(s.Path), target)
		}
		g.noteInclude(s, path.Clean(target))
		g.readInclude(s, target, home, depth+1)
	}
}

func (g *Guard) noteInclude(includer *subject, target string) {
	name, next := nameOf(target), include{target, includer.Path}
	if outer, found := g.includes.Get(nameOf(includer.Path)); found && g.Catalogue.Match(includer.Path).Config == nil {
		next.Like = outer.Like
	}
	earlier, found := g.includes.Get(name)
	if !found && len(g.includes.Keys("")) >= maxIncludeNames {
		g.Emit(event.Event{Kind: event.KindGap, Reason: event.ReasonQuota, Count: 1, File: &event.File{Path: includer.Path}, Detail: "what it includes is not guarded"})
		return
	}
	if earlier != next {
		g.includes.Put(name, next)
	}
	if meaning, ok := includeMeaning(g.Catalogue, name, next.Like); ok && !found && g.Kernel != nil {
		logError("guard an included file", g.Kernel.AddPattern(kernel.Pattern(name), meaning))
	}
}

func (g *Guard) readInclude(includer *subject, target, home string, depth int) {
	f, err := nofollow.Open(target)
	if err != nil {
		return
	}
	defer f.Close()
	s, err := g.examine(f, 0)
	if readable := f.Stat.Uid == includer.Stat.Uid || f.Stat.Mode&0o004 != 0; err != nil || !readable || s.read() != nil {
		return
	}
	// One that has its baseline has had its includes followed, which also ends a cycle.
	if earlier, found := g.baselines.Get(s.Path); s.mark.InForce {
		g.send(s.mark.Task, job{path: s.Path})
	} else if !found || !bytes.Equal(earlier, s.content) {
		g.takeBaseline(s, home, depth)
	}
}

func includeMeaning(c *catalogue.Catalogue, name, includer string) (kernel.Meaning, bool) {
	meaning, kind := c.Patterns[kernel.Pattern(name)], c.Match(includer).Config
	if kind == nil || c.Match("/"+name).Config != nil || strings.ContainsAny(name, "*/") {
		return meaning, false
	}
	meaning.Config, meaning.Kind = c.ConsumersOf(kind), kind.Kind
	return meaning, true
}
