package handoff

import (
	"path"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/handoff/objects"
)

// An original is what the host had at a path, of a file that could run, when a task last began.
type original struct {
	Digest  string `json:"digest"`
	Size    int64  `json:"size"`
	Program bool   `json:"program,omitempty"`
	Changed int64  `json:"changed"` // its ctime, so that it is not hashed again
}

func (s *subject) isProgram() bool { return s.Is(unix.S_IFREG) && s.Stat.Mode&0o111 != 0 }

// noteOriginal is for a file that has no mark. It returns how many bytes it has read.
func (g *Guard) noteOriginal(s *subject) int64 {
	earlier, found := g.originals.Get(s.Path)
	if !s.Is(unix.S_IFREG) || s.mark.InForce || found && earlier.Changed == s.Changed().UnixNano() {
		return 0
	}
	digest, err := s.digest(objects.MaxSize)
	after, unseen := g.marks.inspect(s.File)
	if err != nil || digest == "" || unseen != nil || after.InForce || after.Writes != s.mark.Writes {
		return 0
	}
	g.originals.Put(s.Path, original{digest, s.Stat.Size, s.isProgram(), s.Changed().UnixNano()})
	g.namesakes.Put(digest+"/"+path.Base(s.Path), true)
	return s.Stat.Size
}

// isOriginal reports whether a marked file holds what the host had there, and can do no more than that could.
func (g *Guard) isOriginal(s *subject) (bool, error) {
	before, found := g.originals.Get(s.Path)
	if !found || !s.Is(unix.S_IFREG) || !s.hasOneName() || s.Stat.Size != before.Size || s.isProgram() && !before.Program {
		return false, nil
	}
	digest, err := s.digest(objects.MaxSize)
	return err == nil && digest == before.Digest, err
}

// isHostsOwn reports whether the host had this content under this name, in any folder.
func (g *Guard) isHostsOwn(file, digest string) bool {
	_, found := g.namesakes.Get(digest + "/" + path.Base(file))
	return found
}
