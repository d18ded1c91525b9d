package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/snapshot"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A Snapshot says whether a run keeps its workspace as it was.
type Snapshot int

// The choices.
const (
	NoSnapshot Snapshot = iota
	SnapshotIfAble
	SnapshotOrRefuse
)

// keeping is the state of a run's snapshot.
type keeping struct {
	snapshots  snapshot.User
	kept       *snapshot.Run // nil without one, and once it has been ended
	hostWrites *snapshot.HostWrites
}

func (p *Plan) takeSnapshot(ctx context.Context, c *client.Client) error {
	if p.opts.Snapshot == NoSnapshot {
		return nil
	}
	err := errors.New("it needs a sandbox with a workspace")
	if p.sandbox != nil && len(p.sandbox.workspace) > 0 {
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt, unix.SIGTERM) // so that it leaves nothing half done
		defer stop()
		p.snapshots = snapshot.User{Home: p.sandbox.realHome, Daemon: c, Progress: p.progress("taking a snapshot")}
		p.hostWrites = snapshot.WatchHost(p.sandbox.workspace)
		var unread []string
		err = p.user.rights().Do(func() (err error) {
			p.kept, unread, err = p.snapshots.Take(ctx, p.project(), p.sandbox.workspace, p.opts.Snapshot == SnapshotIfAble)
			return err
		})
		if len(unread) > 0 {
			p.notef("the snapshot lacks %s that you cannot read, such as %s", text.Count(len(unread), "path"), unread[0])
		}
		if ctx.Err() != nil {
			return errors.New("the snapshot was interrupted")
		}
	}
	switch {
	case err == nil:
	case p.opts.Snapshot == SnapshotOrRefuse:
		return fmt.Errorf("--snapshot: %w", err)
	default:
		p.hostWrites.Stop()
		p.notef("there is no snapshot, so this run cannot be undone: %v (--snapshot insists on one, and --snapshot=false asks for none)", err)
	}
	return nil
}

// progress says nothing of a small job. It rewrites its line on a terminal, and adds one now and then elsewhere.
func (p *Plan) progress(doing string) func(snapshot.Progress) {
	const manyFiles, manyBytes = 2000, 128 << 20
	var said time.Time
	start, end, every := "", "\n", 5*time.Second
	if term.IsTerminal(2) {
		start, end, every = "\r", "\x1b[K", 100*time.Millisecond
	}
	return func(s snapshot.Progress) {
		isDone := s.FilesDone == s.Files
		if p.opts.Quiet || s.Files < manyFiles && s.Bytes < manyBytes || !isDone && time.Since(said) < every {
			return
		}
		if said = time.Now(); isDone && start != "" {
			end += "\n"
		}
		fmt.Fprintf(os.Stderr, "%sseamwall: %s: %d of %d files, %s of %s%s", start, doing, s.FilesDone, s.Files, text.Bytes(uint64(s.BytesDone)), text.Bytes(uint64(s.Bytes)), end)
	}
}

func (p *Plan) beginSnapshot(t *client.Task) error {
	if p.kept == nil {
		return nil
	}
	isExact := t.Handoff == policy.Enforce || t.Handoff == policy.Audit || t.Handoff == client.BestEffort
	return p.user.rights().Do(func() error { return p.kept.Begin(t.ID, isExact) })
}

// endSnapshot is for a task that is over. If it fails, diff and undo try again.
func (p *Plan) endSnapshot(ctx context.Context, report *reporter) {
	kept, changed := p.kept, 0
	if p.kept = nil; kept == nil {
		return
	}
	p.hostWrites.Stop()
	p.snapshots.Progress = p.progress("keeping what the task left")
	err := p.user.rights().Do(func() (err error) {
		changed, err = p.snapshots.End(ctx, kept, p.hostWrites)
		return err
	})
	if err != nil {
		report.sayf("warning: what the task left has not been kept yet: %s", text.Escape(err.Error()))
	} else if changed > 0 {
		report.sayf("  changed %s in the workspace (%s diff %s, or undo)", text.Count(changed, "file"), describe.Command(), kept.Task)
	}
}
