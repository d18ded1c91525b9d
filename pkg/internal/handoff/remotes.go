package handoff

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

// remotes tells the URLs in a repository's config that the host gave it from those that a task may have. A mark cannot,
// since git writes the file anew at every change. So a change counts only if it came while no task could write the file.
type remotes struct {
	Given []string `json:"given"`
	Seen  []string `json:"seen"`           // at the last look
	Open  bool     `json:"open,omitempty"` // a task may have written it since
}

const maxRemotes = 64

var remoteKeys = formats.Keys{{Glob: "remote.*.url"}, {Glob: "remote.*.pushurl"}}

func urlsIn(f *nofollow.File) (urls []string, err error) {
	content, err := f.Read(formats.MaxSize)
	if err != nil {
		return nil, err
	}
	entries, err := formats.ByName["git"].Entries(content, remoteKeys)
	for _, e := range entries {
		if len(e.Value) <= 1024 && len(urls) < maxRemotes && !slices.Contains(urls, e.Value) {
			urls = append(urls, e.Value)
		} else if len(urls) == maxRemotes {
			return nil, errors.New("it has too many remotes")
		}
	}
	return urls, err
}

func without(list, others []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(s string) bool { return slices.Contains(others, s) })
}

func canWrite(t *state.Task, file string) bool {
	return slices.ContainsFunc(t.Writable, func(folder string) bool { return nofollow.Within(file, folder) })
}

// wasInAnothersReach reports whether a task has had a folder above a repository as its own, and so has not been watched there.
func (g *Guard) wasInAnothersReach(config string) bool {
	for above := strings.TrimSuffix(path.Dir(config), "/.git"); above != "/" && above != ""; {
		if above = path.Dir(above); slices.ContainsFunc(g.running(), func(t *guarded) bool { return slices.Contains(t.record.Load().Writable, above) }) {
			return true
		} else if deep, _ := g.places.Get(above); deep {
			return true
		}
	}
	return false
}

// lookAtRemotes brings what is known of a config up to date. With accept, all that it had at the last look is the host's.
func (g *Guard) lookAtRemotes(config string, accept bool) (r remotes, err error) {
	g.remoteLooks.Lock()
	defer g.remoteLooks.Unlock()
	before, known := g.remotes.Get(config)
	f, err := nofollow.Open(config)
	if err == nil {
		defer f.Close()
		r.Seen, err = urlsIn(f)
	}
	r.Given, r.Open = before.Given, slices.ContainsFunc(g.running(), func(t *guarded) bool { return canWrite(t.record.Load(), config) })
	switch {
	case errors.Is(err, os.ErrNotExist) && !known:
		return r, err
	case err != nil: // whoever mends it may keep what a task put there
		r.Seen, r.Open = before.Seen, true
	case accept:
		r.Given = without(r.Seen, without(r.Seen, before.Seen))
	case !known:
		if mark, err := g.marks.inspect(f); err == nil && !mark.InForce && !g.wasInAnothersReach(config) {
			r.Given = r.Seen
		}
	case !before.Open:
		r.Given = append(without(r.Given, without(before.Seen, r.Seen)), without(without(r.Seen, before.Seen), r.Given)...)
	}
	if !known || r.Open != before.Open || !slices.Equal(r.Given, before.Given) || !slices.Equal(r.Seen, before.Seen) {
		g.remotes.Put(config, r)
	}
	return r, err
}

// lookAtTasksRemotes is for a task that has run nothing yet, or has ended.
func (g *Guard) lookAtTasksRemotes(t *state.Task) {
	for _, folder := range t.Writable {
		configs := append(g.remotes.Keys(below(folder)), path.Join(folder, ".git/config"))
		if exists(folder + "/HEAD") {
			configs = append(configs, path.Join(folder, "config"))
		}
		for _, config := range configs {
			_, _ = g.lookAtRemotes(config, false) // one that cannot be read stays open
		}
	}
}

// Remotes takes the path of a repository's config.
func (g *Guard) Remotes(user nofollow.User, config string) (answer *client.Remotes, err error) {
	err = g.with(user, config, func(s *subject) error {
		if err := mustOwn(user, s); err != nil {
			return err
		}
		r, err := g.lookAtRemotes(s.Path, false)
		answer = &client.Remotes{Given: append([]string{}, r.Given...), Others: without(r.Seen, r.Given)}
		return err
	})
	return answer, err
}
