package handoff

import (
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// How long a job is tried again.
const (
	whileAbsent = 5 * time.Millisecond // a link is reported just before it has its name
	whileBusy   = time.Hour
)

var errBusy = errors.New("it is still being written")

// look does a job, and returns for how long it is worth trying again.
func (g *Guard) look(e job) time.Duration {
	f, err := nofollow.Open(e.path)
	if err != nil {
		return whileAbsent
	}
	defer f.Close()
	s, err := g.examine(f, e.kind)
	switch {
	case err != nil:
	case e.id != s.mark.ID && e.id != kernel.FileID{}:
		return whileAbsent
	case f.Is(unix.S_IFDIR):
		err = g.settle(s)
	default:
		err = g.consider(s, e.kind, e.hostWrote)
	}
	if errors.Is(err, errBusy) || errors.Is(err, unix.EWOULDBLOCK) { // the latter for a lease
		return whileBusy
	} else if err != nil {
		slog.Debug("look at a file", "error", err) // it stays marked and unjudged
	}
	return 0
}

// consider marks a suspect that holds a task's content, lifts a mark from content that
// was approved or is the host's own, learns what else could run, and judges a config.
func (g *Guard) consider(s *subject, kind uint32, hostWrote bool) error {
	judged, err := g.judgeSuspect(s)
	if err != nil {
		return err
	} else if judged {
		_, hadBaseline := g.baselines.Get(s.Path)
		hostWrote = !s.mark.InForce && (hostWrote || hadBaseline)
	}
	approved, wasApproved := g.approvals.Get(s.Path)
	if !s.match.Urgent() && !wasApproved && (!s.mark.InForce || !s.Is(unix.S_IFLNK) && !s.isProgram() && !s.match.Entry) {
		return nil
	}
	if s.mark.Writers > 0 {
		return errBusy
	}
	// The host has changed a file in which no task had left anything.
	if hostWrote && s.match.Urgent() && (!s.mark.InForce || s.match.Config != nil && g.marks.isHarmless(s.mark, s.match.Config.Kind) && s.hasOneName()) {
		g.takeBaseline(s, "", 0)
	}
	if !s.mark.InForce {
		return nil
	}
	if wasApproved && s.hasOneName() && s.Stat.Size == approved.Size {
		if digest, err := s.digest(maxHashed); err != nil || digest == approved.Digest {
			if err == nil {
				_, err = g.marks.clear(s.File, s.mark, true) // a write since then has sent another job
			}
			return err
		}
	}
	if own, err := g.isOriginal(s); own || err != nil {
		if own {
			_, err = g.marks.clear(s.File, s.mark, false) // likewise
		}
		return err
	}
	if earlier, found := g.noticed.Get(s.Path); (s.match.Urgent() || s.Is(unix.S_IFLNK) && g.namesFolder(s.Path)) && (!found || kind != 0 && kind != earlier) {
		g.noticed.Put(s.Path, kind)
	}
	if s.match.Runs() && s.match.Config == nil || s.isProgram() || s.Is(unix.S_IFLNK) {
		err = g.learnBytes(s)
	}
	if err != nil || s.match.Config == nil {
		return err
	}
	v, err := g.judge(s)
	if err != nil {
		return err
	}
	g.verdicts.put(s.mark, v)
	return errors.Join(g.learnEntries(s, v), g.marks.setJudgement(s.File, s.mark, kernel.Judgement{Kind: s.match.Config.Kind, Use: v.use, Asked: v.asked}))
}

// markAndConsider marks a file that a task changed without the kernel marking it.
func (g *Guard) markAndConsider(s *subject, like kernel.Mark) (err error) {
	if !s.Is(unix.S_IFREG) && !s.Is(unix.S_IFLNK) && (!s.Is(unix.S_IFIFO) || !s.match.Urgent()) {
		return nil
	}
	if err = g.marks.set(s.File, like); err == nil {
		s.mark, err = g.marks.inspect(s.File)
	}
	if err == nil && g.consider(s, 0, false) != nil {
		g.send(like.Task, job{path: s.Path})
	}
	return err
}

// lookAgain judges the configs below a folder afresh.
func (g *Guard) lookAgain(folder string) {
	for _, path := range g.noticed.Keys(below(folder)) {
		g.send(0, job{path: path})
	}
}
