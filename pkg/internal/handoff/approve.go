package handoff

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

// An approval is content that may run at a path, whoever writes it there again.
type approval struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// An Approval asks that a file, or the files in a folder, may run as they are now.
type Approval struct {
	Path   string
	Digest string // that the content must have, unless empty
	All    bool   // in a folder, also what runs unasked
	// Approved is called for a file, or for a folder and each urgent file in it.
	Approved func(*client.File)
}

// Approve lifts marks. What is approved is exactly what was hashed: any write
// that overlaps this leaves the mark in force.
func (g *Guard) Approve(ctx context.Context, user nofollow.User, a Approval) (file *client.File, err error) {
	var done []*client.File
	err = g.with(user, a.Path, func(s *subject) error {
		if s.Is(unix.S_IFDIR) {
			file, done, err = g.approveFolder(ctx, user, s, a)
			return err
		}
		if file, err = g.describeFile(s, maxHashed); err == nil && a.Digest != "" {
			err = checkDigest(s, file, a.Digest)
		}
		if err != nil {
			return err
		}
		r, isRepositorys := g.remotes.Get(s.Path)
		if isRepositorys {
			r, _ = g.lookAtRemotes(s.Path, false) // if it cannot be read, accepting fails too
		}
		others := without(r.Seen, r.Given)
		if !file.Marked && a.Digest == "" && len(others) == 0 {
			return nil
		}
		if err = mustOwn(user, s); err == nil && file.Marked {
			err = g.approve(s, file, true)
		} else if err == nil && a.Digest != "" {
			g.approvals.Put(s.Path, approval{file.Digest, s.Stat.Size})
		}
		if file.Remotes = others; err == nil && len(others) > 0 {
			_, err = g.lookAtRemotes(s.Path, true)
		}
		if file.Vouched = err == nil; file.Vouched {
			done = append(done, file)
		}
		return err
	})
	for _, file := range done {
		a.Approved(file)
	}
	// The approval is in force either way, and the daemon's own loop reports a fault.
	if _ = g.Store.Sync(store.Patience); g.journal != nil {
		_ = g.journal.Sync()
	}
	return file, err
}

func checkDigest(s *subject, file *client.File, want string) (err error) {
	if file.Digest == "" {
		file.Digest, err = s.digest(maxHashed)
	}
	want = "sha256:" + strings.TrimPrefix(strings.ToLower(strings.TrimSpace(want)), "sha256:")
	switch {
	case err != nil:
		return err
	case len(want) != len("sha256:")+2*sha256.Size:
		return fault.Invalid.Errorf("a digest has 64 digits (give all of it)")
	case file.Digest == "":
		return fault.Conflict.Errorf("it has no digest, being over the limit of 2 GiB or not a regular file")
	case want != file.Digest:
		return fault.Conflict.Errorf("its content is not the one that you named: it is now %s", file.Digest)
	}
	return nil
}

// approve takes the file as describeFile gave it, and changes that to match. Of a
// folder's files, only those that could run have their content remembered.
func (g *Guard) approve(s *subject, file *client.File, named bool) error {
	if !s.Is(unix.S_IFREG) && !s.Is(unix.S_IFLNK) {
		return fault.Invalid.Errorf("not a regular file")
	}
	if s.mark.Writers > 0 {
		return fault.Conflict.Errorf("it is still open for writing (end the task, or wait for it to close the file)")
	}
	if cleared, err := g.marks.clear(s.File, s.mark, true); err != nil || !cleared {
		return cmp.Or(err, fault.Conflict.Errorf("a task wrote it again just now"))
	}
	if file.Digest != "" && (named || file.Role != client.RoleData) {
		g.approvals.Put(s.Path, approval{file.Digest, s.Stat.Size})
		g.marks.watch(path.Base(s.Path))
	}
	if s.match.Urgent() && s.whole() {
		g.setBaseline(s, "", 0)
	}
	g.forget(s, file.Digest, entriesIn(file))
	file.Marked, file.Approved, file.Uses = false, true, nil
	return nil
}

func (g *Guard) approveFolder(ctx context.Context, user nofollow.User, folder *subject, a Approval) (result *client.File, done []*client.File, err error) {
	if a.Digest != "" {
		return nil, nil, fault.Invalid.Errorf("a folder has no digest")
	}
	result = newFile(folder.Path)
	result.Role = client.RoleFolder
	urgent, names := map[kernel.FileID]bool{}, map[kernel.FileID][]string{} // of files with several
	handle := func(s *subject) {
		file, err := g.describeFile(s, maxHashed)
		switch {
		case err != nil:
			file = g.describeMark(s)
		case !a.All && file.Role.Urgent():
		case !a.All && g.Kernel != nil && !s.hasOneName() && (urgent[s.mark.ID] || len(names[s.mark.ID]) != int(s.Stat.Nlink)):
			err = errors.New("it has another name, under which it may run unasked")
		default:
			err = g.approve(s, file, false)
		}
		if err != nil {
			file.Problem = err.Error()
		}
		switch {
		case file.Marked && len(result.Skipped) < maxListed:
			result.Skipped = append(result.Skipped, *file)
		case file.Approved && file.Role.Urgent():
			done = append(done, file)
			fallthrough
		case file.Approved:
			result.Files++
		}
	}
	var linked []kernel.Mark
	result.Unread = g.eachMarked(ctx, user, folder.File, true, func(s *subject) {
		id := s.mark.ID
		if s.Stat.Nlink == 1 || id == (kernel.FileID{}) || a.All {
			handle(s)
			return
		}
		if role, _, err := g.roleOf(s); err != nil || role.Urgent() {
			urgent[id] = true
		}
		if names[id] = append(names[id], s.Path); len(names[id]) == 1 {
			linked = append(linked, s.mark)
		}
	})
	// Each keeps the mark that it had at its first name, so a new name since then stops it.
	for _, mark := range linked {
		for _, name := range names[mark.ID] {
			if f, err := nofollow.Open(name); err == nil {
				_ = g.ifMarked(user, f, func(s *subject) { // it stays marked
					if s.mark.ID == mark.ID && s.mark.Writes == mark.Writes {
						handle(s)
					}
				})
			}
		}
	}
	result.Marked = len(result.Skipped)+len(result.Unread) > 0
	if result.Approved = result.Files > 0; result.Approved {
		done = append(done, result)
	}
	return result, done, nil
}
