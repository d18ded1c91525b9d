package handoff

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

// isOwnWorkTree reports whether an entry names a folder as git does for a submodule. A file
// there leads back to the config's own folder, unless the submodule has been removed.
func (g *Guard) isOwnWorkTree(s *subject, e formats.Entry) bool {
	name, here := s.match.Config.Keys.Backlink(e.Key), path.Dir(s.Path)
	if name == "" || path.IsAbs(e.Value) || path.Clean(e.Value) != e.Value {
		return false
	}
	there := path.Join(here, e.Value)
	f, err := nofollow.Open(path.Join(there, name))
	if err != nil {
		return errors.Is(err, unix.ENOENT) && strings.Contains(here, "/modules/") && g.isVacant(there, s.mark.Task)
	}
	defer f.Close()
	content, _ := f.Read(unix.PathMax) // what cannot be read leads nowhere
	_, back, _ := strings.Cut(strings.TrimSpace(string(content)), " ")
	return back == here || path.Join(there, back) == here && !path.IsAbs(back)
}

// isVacant reports whether a folder is empty or absent, where the task could have filled it itself, and under no name that a program knows.
func (g *Guard) isVacant(folder string, task uint32) bool {
	writer, known := state.In(g.Store).Writer(task)
	if !known || !slices.ContainsFunc(writer.Writable, func(root string) bool {
		rest, within := strings.CutPrefix(folder, below(root))
		return within && !strings.Contains("/"+rest, "/.") && !g.namesFolder(folder)
	}) {
		return false
	}
	f, err := nofollow.Open(folder)
	if err != nil {
		return errors.Is(err, unix.ENOENT)
	}
	defer f.Close()
	empty := f.Is(unix.S_IFDIR)
	f.Walk(g.ctx, 1, func(*nofollow.Entry) bool {
		empty = false
		return false
	})
	return empty
}
