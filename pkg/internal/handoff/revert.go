package handoff

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// Revert takes out of a config the entries that it has gained. A config that
// cannot be judged, a hook or a startup file gets its baseline back. A hook that has none is deleted.
func (g *Guard) Revert(user nofollow.User, file string) (result *client.File, err error) {
	var mended []byte
	var taken *subject
	var isPlanted bool
	err = g.with(user, file, func(s *subject) error {
		if s.Is(unix.S_IFDIR) {
			return fault.Invalid.Errorf("it is a folder (name each file)")
		}
		if result, err = g.describeFile(s, maxHashed); err != nil || !result.Marked || result.Role == client.RoleHarmless {
			return err
		}
		_, hasBaseline := g.baselines.Get(s.Path)
		isPlanted = result.Role == client.RoleHook && !hasBaseline && s.mark.Writers <= 0 && (s.whole() || s.Is(unix.S_IFLNK))
		if taken, err = s, mustOwn(user, s); err == nil && !isPlanted {
			mended, err = g.mend(s, result)
		}
		return err
	})
	if err != nil || taken == nil {
		return result, err
	}
	if result.Saved, err = g.save(taken); err != nil {
		return nil, fmt.Errorf("keep the task's version: %w", err)
	}
	err = g.with(user, file, func(s *subject) error {
		if s.Stat.Ino != taken.Stat.Ino || !s.Changed().Equal(taken.Changed()) || s.mark.Writes != taken.mark.Writes {
			return fault.Conflict.Errorf("a task wrote it again just now")
		} else if isPlanted {
			return s.Remove()
		}
		return s.Replace(mended)
	})
	if err != nil {
		return nil, err
	}
	if g.forget(taken, result.Digest, entriesIn(result)); isPlanted {
		result.Marked, result.Reverted, result.Deleted, result.Uses = false, true, true, nil
		return result, nil
	}
	// The new file has inherited the mark, and is judged like any other.
	err = g.with(user, file, func(s *subject) error {
		if err := s.read(); err != nil {
			return err
		}
		if baseline, found := g.baselines.Get(s.Path); found && s.mark.Writers <= 0 && string(baseline) == string(s.content) {
			_, err = g.marks.clear(s.File, s.mark, false)
		} else {
			err = g.consider(s, 0, false)
		}
		result.Marked, result.Reverted, result.Uses = false, true, nil
		return err
	})
	return result, err
}

// mend returns what a marked file is to hold instead.
func (g *Guard) mend(s *subject, file *client.File) ([]byte, error) {
	baseline, hasBaseline := g.baselines.Get(s.Path)
	switch {
	case s.mark.Writers > 0:
		return nil, fault.Conflict.Errorf("it is still open for writing (end the task, or wait for it to close the file)")
	case len(file.Entries) > 0 && file.Problem == "":
		v, err := g.judge(s)
		if err != nil {
			return nil, err
		}
		mended, err := s.match.Config.Format.Without(s.content, s.match.Config.Keys, v.gained, baseline)
		if err != nil {
			return nil, fault.Conflict.Errorf("%v (edit it, or delete it)", err)
		}
		return mended, nil
	case !hasBaseline && file.Problem != "":
		return nil, fault.Conflict.Errorf("%s, and no earlier version is known (mend it, or delete it)", file.Problem)
	case !hasBaseline:
		return nil, fault.Conflict.Errorf("it is not a config, and no earlier version is known (restore it from git or, if the task made it, delete it)")
	}
	return baseline, nil
}

// save keeps what a task wrote, so that a revert loses nothing. It returns "" for what is not a file's text.
func (g *Guard) save(s *subject) (string, error) {
	if !s.whole() {
		return "", nil
	}
	saved := fmt.Sprintf("%s/%.6x-%.200s.txt", g.Reverted, sha256.Sum256(s.content), path.Base(s.Path))
	if err := os.MkdirAll(g.Reverted, 0o700); err != nil {
		return "", err
	}
	return saved, os.WriteFile(saved, s.content, 0o600)
}
