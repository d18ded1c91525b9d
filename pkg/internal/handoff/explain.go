package handoff

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

// with examines a file with a caller's own right to it, once the marks there are up to date.
func (g *Guard) with(user nofollow.User, path string, work func(*subject) error) error {
	g.refresh(path)
	err := user.Do(func() error {
		f, err := nofollow.Open(path)
		switch {
		case errors.Is(err, os.ErrNotExist):
			return fault.NotFound.Of(err)
		case errors.Is(err, os.ErrPermission):
			return fault.Forbidden.Of(err)
		case err != nil:
			return fault.Invalid.Of(err)
		}
		defer f.Close()
		s, err := g.examine(f, 0)
		if err != nil {
			return err
		}
		return work(s)
	})
	return cmp.Or(g.Store.Damage(), err) // or what it has lost would pass for unmarked
}

func mustOwn(user nofollow.User, s *subject) error {
	if !user.Owns(s.File) {
		return fault.Forbidden.Errorf("it is another user's file (use sudo)")
	}
	return nil
}

// Explain says who wrote a file, and what follows from that.
func (g *Guard) Explain(user nofollow.User, path string) (file *client.File, err error) {
	err = g.with(user, path, func(s *subject) error {
		if s.Is(unix.S_IFDIR) {
			return fault.Invalid.Errorf("it is a folder (name each file, or see `seamwall review`)")
		}
		if file, err = g.describeFile(s, maxHashed); err == nil && !user.Owns(s.File) {
			file.Task = nil
		}
		return err
	})
	return file, err
}

func newFile(path string) *client.File {
	file := &client.File{Path: path}
	if !utf8.ValidString(path) {
		file.RawPath = []byte(path)
	}
	return file
}

// describeMark reads nothing of the file.
func (g *Guard) describeMark(s *subject) *client.File {
	file := newFile(s.Path)
	if file.Marked, file.Approved = s.mark.InForce, s.mark.Approved && !s.mark.InForce; file.Marked || file.Approved {
		file.Task = g.Writer(s.mark.Task)
		file.Written = time.Now().Add(-time.Duration(int32(kernel.NowSeconds()-s.mark.WrittenAt)) * time.Second).UTC().Truncate(time.Second)
	}
	if !file.Marked {
		return file
	}
	file.Uses, file.Came = map[policy.Use]policy.Mode{}, g.wayTo(s.mark.ID, s.mark.Task)
	for bit, use := range uses {
		switch {
		case g.Kernel == nil, s.mark.Guarded == kernel.UseReview:
			file.Uses[use] = policy.Scan
		case s.mark.Refused&bit != 0:
			file.Uses[use] = policy.Enforce
		case s.mark.Guarded&bit != 0:
			file.Uses[use] = policy.Audit
		default:
			file.Uses[use] = policy.Off
		}
	}
	return file
}

// describeFile gives a digest to a file of up to hashLimit bytes.
func (g *Guard) describeFile(s *subject, hashLimit int64) (*client.File, error) {
	file := g.describeMark(s)
	if !file.Marked && !file.Approved {
		return file, nil
	}
	if err := s.read(); err != nil {
		return nil, err
	}
	var v verdict
	var errs [3]error
	if file.Marked {
		file.Role, v, errs[0] = g.roleOf(s)
	}
	if s.Is(unix.S_IFLNK) {
		file.Link, errs[1] = s.Target()
	}
	file.Digest, errs[2] = s.digest(hashLimit)
	file.Entries, file.Problem, file.EntryFile = entriesOf(v), v.problem, file.Marked && (s.match.Entry || v.asked)
	return file, errors.Join(errs[:]...)
}

func entriesOf(v verdict) (entries []client.Entry) {
	for _, e := range v.gained {
		entries = append(entries, client.Entry(e))
	}
	return entries
}

func entriesIn(file *client.File) (entries []formats.Entry) {
	for _, e := range file.Entries {
		entries = append(entries, formats.Entry(e))
	}
	return entries
}

// diffOf compares a text that has been read with its baseline, or with nothing.
func (g *Guard) diffOf(s *subject) string {
	if !s.whole() || bytes.IndexByte(s.content, 0) >= 0 {
		return ""
	}
	baseline, found := g.baselines.Get(s.Path)
	if !found {
		before, _ := g.originals.Get(s.Path)
		baseline = before.Text
	}
	_, hunks, found := strings.Cut(string(diff.Diff("a", baseline, "b", s.content)), "\n@@")
	if !found {
		return ""
	}
	return "@@" + hunks
}

// Vet is Explain for a file that the caller has read. It fails unless the
// content that has this digest is the one that the answer is about.
func (g *Guard) Vet(user nofollow.User, path, digest string) (file *client.File, err error) {
	err = g.with(user, path, func(s *subject) error {
		if file, err = g.describeFile(s, maxHashed); err != nil || file.Marked {
			return err
		}
		if err := checkDigest(s, file, digest); err != nil {
			return err
		}
		approved, _ := g.approvals.Get(s.Path)
		file.Vouched = approved.Digest == file.Digest
		after, err := g.marks.inspect(s.File)
		if err == nil && after.Writes != s.mark.Writes {
			err = fault.Conflict.Errorf("a task wrote it just now")
		}
		return err
	})
	return file, err
}
