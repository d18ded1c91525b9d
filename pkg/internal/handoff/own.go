package handoff

import (
	"bytes"
	"path"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/handoff/objects"
)

// An original is what the host had at a path, of a file that could run, when a task last began.
type original struct {
	Digest  string `json:"digest"`
	Size    int64  `json:"size"`
	Program bool   `json:"program,omitempty"`
	Changed int64  `json:"changed"`        // its ctime, so that it is not hashed again
	Text    []byte `json:"text,omitempty"` // of a script, to tell what a task has added
}

func (s *subject) isProgram() bool { return s.Is(unix.S_IFREG) && s.Stat.Mode&0o111 != 0 }

// hasContent reports whether it has a digest: of its bytes, or of where it leads.
func (s *subject) hasContent() bool { return s.Is(unix.S_IFREG) || s.Is(unix.S_IFLNK) }

// isScript is for a file that has been read.
func (s *subject) isScript() bool {
	return s.whole() && s.match.Config == nil && bytes.IndexByte(s.content, 0) < 0
}

// noteOriginal is for a file that has no mark. It returns how many bytes it has read, and takes those that it keeps out of a budget.
func (g *Guard) noteOriginal(s *subject, budget *int) int64 {
	earlier, found := g.originals.Get(s.Path)
	if !s.hasContent() || s.mark.InForce || found && earlier.Changed == s.Changed().UnixNano() {
		return 0
	}
	digest, err := s.digest(objects.MaxSize)
	after, unseen := g.marks.inspect(s.File)
	if err != nil || digest == "" || unseen != nil || after.InForce || after.Writes != s.mark.Writes {
		return 0
	}
	o := original{Digest: digest, Size: s.Stat.Size, Program: s.isProgram(), Changed: s.Changed().UnixNano()}
	if s.isScript() && len(s.content) <= *budget {
		o.Text, *budget = s.content, *budget-len(s.content)
	}
	g.originals.Put(s.Path, o)
	g.namesakes.Put(digest+"/"+path.Base(s.Path), true)
	return s.Stat.Size
}

// isOriginal reports whether a marked file holds what the host had there, and can do no more than that could.
func (g *Guard) isOriginal(s *subject) (bool, error) {
	before, found := g.originals.Get(s.Path)
	if !found || !s.hasContent() || !s.hasOneName() || s.Stat.Size != before.Size || s.isProgram() && !before.Program {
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
