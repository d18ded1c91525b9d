package task

import (
	"errors"
	"log/slog"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
)

// end kills the task's processes. If some will not die, it stays enforced.
func (t *task) end(why string) error {
	if t.record.Attached != nil {
		// Its cgroups are its runtime's to remove, and what is behind a link cannot be killed.
		return errors.Join(t.eachCgroup((*cgroup.Group).Kill), t.detach(why, nil))
	}
	if err := cgroup.Destroy(t.cgroupPath()); err != nil {
		return err
	}
	return t.finish(why)
}

// logEnd logs all that the task has sent, and then its end, unless that was logged as it was detached.
func (t *task) logEnd(why string, actor *event.Actor) {
	r := t.registry
	if t.guard != nil {
		if t.guard.EndRequests(); t.record.Attached != nil {
			r.Egress.Sweep()
		}
		r.Egress.Flush()
		t.guard.ReportLost()
		r.Folder.Flush(t.record.ID)
	}
	if t.keepRevision(); t.record.State == client.Detached {
		return
	}
	if t.guard != nil && t.isPastTTL() {
		t.log(event.Event{Kind: event.KindLimit, Verdict: event.Denied, Reason: event.ReasonTTL})
	}
	t.seq = t.log(event.Event{Kind: event.KindTask, Reason: event.ReasonEnded, Actor: actor, Detail: why})
}

// finish is for a task of which nothing is left to enforce.
func (t *task) finish(why string) error {
	r := t.registry
	t.ended = true
	t.noteLinksLeft()
	usage, err := r.Kernel.Usage(t.record.Key)
	stored, isWriter := true, false
	if files := r.supported().Files; files != nil {
		t.marked, stored = files.End(t.record, usage.Marks)
		if isWriter = t.marked > 0; isWriter && files.Kernel != nil {
			t.marked = files.Visible(t.record.Key, func() uint64 {
				now, _ := r.Kernel.Usage(t.record.Key) // a lookup in an array
				return now.Marks
			})
		}
	}
	t.logEnd(why, nil)
	t.published.Store(nil)
	r.unlist(t)
	// A record that stays behind is ended again by the next daemon.
	if stored {
		err = errors.Join(err, r.Store.End(*t.record, isWriter))
	}
	if err != nil {
		slog.Error("store the end of a task", "task", t.record.ID, "error", err)
	}
	if t.quiet {
		return t.release()
	}
	r.work.Go(func() {
		select {
		case <-time.After(linger):
		case <-r.stop:
		}
		if err := errors.Join(t.release(), t.releaseLinksLeft()); err != nil {
			slog.Error("release a task", "task", t.record.ID, "error", err)
		}
	})
	return nil
}

// release takes an ended task out of the kernel. Its marks stay.
func (t *task) release() (err error) {
	r := t.registry
	if t.guard != nil {
		err = t.guard.Remove()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.bySlot, t.record.Key%r.Kernel.Slots())
	return err
}
