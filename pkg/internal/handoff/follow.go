package handoff

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/handoff/content"
	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/handoff/objects"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

// A way is how a task's content came to a file that the host wrote.
type way struct {
	Task uint32 `json:"task"`
	From string `json:"from"`
	By   string `json:"by"` // the writer's title
	At   int64  `json:"at"` // Unix time
}

// wayKey is the same after a rename, and after a reboot that numbers the device anew.
func wayKey(id kernel.FileID) string { return fmt.Sprint(id.Inode, "/", id.Generation) }

func (g *Guard) expireWays() {
	for _, key := range g.ways.Keys("") {
		if w, _ := g.ways.Get(key); time.Since(time.Unix(w.At, 0)) > content.KeptFor {
			g.ways.Delete(key)
		}
	}
}

func (w way) String() string {
	return fmt.Sprintf("%s put here what the task wrote as %s", w.By, w.From)
}

// wayTo returns how a file came by its mark, or "" if a task wrote it.
func (g *Guard) wayTo(id kernel.FileID, task uint32) string {
	if w, found := g.ways.Get(wayKey(id)); found && w.Task == task {
		return w.String()
	}
	return ""
}

func (g *Guard) kindOf(file string) (kind uint32, carried bool) {
	if c := g.match(file, 0).Config; c != nil {
		return c.Kind, !g.Catalogue.IsCarriersOwn(c)
	}
	return 0, false
}

func pieceOf(m kernel.Mark, file string) content.Piece {
	return content.Piece{Task: m.Task, Guarded: m.Guarded, Refused: m.Refused, Path: file, Written: time.Now().Unix() - int64(int32(kernel.NowSeconds()-m.WrittenAt))}
}

func (g *Guard) learn(key string, p content.Piece) {
	if p.Guarded&^(kernel.UseReview|kernel.UseShared|kernel.UseSocket) == 0 || key == "" || p.Config == "" && p.Size == 0 && p.Lines == nil {
		return
	}
	crowded, err := g.known.Add(key, p)
	if logError("follow a task's content", err); crowded {
		g.Emit(event.Event{Kind: event.KindGap, Reason: event.ReasonQuota, Count: 1, Task: g.Writer(p.Task), Detail: "too much content awaits review, so copies of the oldest are no longer known"})
	}
}

// learnBytes remembers a marked file as a whole.
func (g *Guard) learnBytes(s *subject) error {
	if g.known == nil || !s.hasContent() || s.match.Inert {
		return nil
	}
	// A package manager makes these by the thousand.
	if s.Is(unix.S_IFLNK) && g.inDependencies(s.Path) {
		if target, err := s.Target(); err != nil || !path.IsAbs(target) {
			return err
		}
	}
	digest, err := s.digest(objects.MaxSize)
	if err != nil || digest == "" {
		return err
	}
	piece := pieceOf(s.mark, s.Path)
	if before, _ := g.originals.Get(s.Path); before.Text != nil && s.isScript() {
		g.learnEdit(piece, s.content, before.Text)
	}
	piece.Size = s.Stat.Size
	if g.learn(digest, piece); !s.isProgram() || s.match.Config != nil {
		return nil
	}
	return g.marks.setJudgement(s.File, s.mark, kernel.Judgement{Use: kernel.UseExec, Binary: bytes.IndexByte(s.content, 0) >= 0})
}

func (g *Guard) learnEdit(p content.Piece, text []byte, before ...[]byte) {
	key := p.AsEdit(text, before...)
	g.learn(key, p)
}

// learnEntries remembers what a marked config has gained.
func (g *Guard) learnEntries(s *subject, v verdict) error {
	if g.known == nil || v.use != kernel.UseConfig {
		return nil
	}
	piece := pieceOf(s.mark, s.Path)
	piece.Config = s.Path
	for _, e := range v.gained {
		g.learn(content.KeyOf(e), piece)
	}
	if v.problem != "" {
		return g.learnBytes(s)
	}
	return nil
}

// forget is for content that a person has approved or reverted.
func (g *Guard) forget(s *subject, digest string, entries []formats.Entry) {
	if g.known == nil {
		return
	}
	id, keys := s.mark.ID, append(g.known.EditsIn(s.Path, s.content), digest)
	for _, e := range entries {
		keys = append(keys, content.KeyOf(e))
	}
	if _, found := g.ways.Get(wayKey(id)); found {
		g.ways.Delete(wayKey(id))
	}
	logError("forget a task's content", g.known.Forget(keys...))
}

// judgeSuspect marks a file of the host's if it holds a task's content. It reports whether there was anything to judge.
func (g *Guard) judgeSuspect(s *subject) (judged bool, err error) {
	if g.known == nil {
		return false, nil
	}
	suspect, found := g.Kernel.Unjudged(s.mark.ID)
	if !found {
		return false, nil
	}
	// A writer is counted before it makes a suspect, so in this order none means that the writes so far are over.
	if s.mark, err = g.marks.inspect(s.File); err == nil && s.mark.Writers > 0 {
		err = errBusy
	}
	var piece content.Piece
	if err == nil && !s.mark.InForce {
		piece, err = g.findContent(s, suspect)
	}
	if err == nil && piece.Task == 0 && !s.mark.InForce && suspect.Carried && g.hasUnread(s.Path) {
		err = errBusy
	}
	if err == nil && piece.Task != 0 {
		g.ways.Put(wayKey(s.mark.ID), way{piece.Task, piece.Path, suspect.Writer, time.Now().Unix()})
		g.notePlace(path.Dir(s.Path), false)
		if err = g.marks.set(s.File, piece.Mark()); err == nil {
			s.mark, err = g.marks.inspect(s.File)
		}
	}
	if err != nil {
		return false, err
	}
	return true, g.Kernel.Acquit(s.mark.ID, suspect)
}

// findContent returns a piece that a suspect holds, or the zero one.
func (g *Guard) findContent(s *subject, suspect kernel.Suspect) (content.Piece, error) {
	if err := s.Restat(); err != nil || !s.hasContent() {
		return content.Piece{}, err
	}
	var keys []string
	edited := suspect.Edited.Task != 0 && s.match.Config == nil
	if edited || g.known.HasSize(s.Stat.Size) || g.known.HasEdits(s.Path) {
		digest, err := s.digest(objects.MaxSize)
		if approved, _ := g.approvals.Get(s.Path); err != nil || approved.Digest == digest || g.isHostsOwn(s.Path, digest) {
			return content.Piece{}, err
		}
		if edited {
			return pieceOf(suspect.Edited, s.Path), nil
		}
		if keys = append(keys, digest); s.isScript() && (s.isProgram() || s.match.Runs()) {
			keys = append(keys, g.known.EditsIn(s.Path, s.content)...)
		}
	}
	if s.match.Config != nil && s.Is(unix.S_IFREG) {
		v, err := g.judge(s)
		if err != nil {
			return content.Piece{}, err
		}
		for _, e := range v.gained {
			keys = append(keys, content.KeyOf(e))
		}
	}
	for _, key := range keys {
		// A carrier that has read nothing of a task's can still have it from that task's own repository.
		if piece, found := g.known.Get(key); found && (suspect.Tainted || g.couldWrite(piece.Task, s.Path)) {
			return piece, nil
		}
	}
	return content.Piece{}, nil
}

func (g *Guard) couldWrite(task uint32, file string) bool {
	writer, known := state.In(g.Store).Writer(task)
	return known && slices.ContainsFunc(writer.Writable, func(root string) bool { return nofollow.Within(file, root) })
}

// addWorkspace lets the links that tasks make in a folder lead the host's writes within it.
func (g *Guard) addWorkspace(folder string) {
	f, err := nofollow.Open(folder)
	if err != nil {
		return
	}
	defer f.Close()
	if mark, err := g.marks.inspect(f); err == nil && g.Kernel != nil {
		logError("note a workspace", g.Kernel.AddWorkspace(mark.ID))
	}
}
