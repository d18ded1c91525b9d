package handoff

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// settle gives each file in a folder that a task moved a mark of its own, and
// then lifts the folder's. Until then the kernel looks above every file that is
// opened on that device.
func (g *Guard) settle(folder *subject) (err error) {
	if !folder.mark.InForce {
		return nil
	}
	unread := folder.WalkMount(g.ctx, maxWalked, func(e *nofollow.Entry) bool {
		f, fault := e.Open()
		if errors.Is(fault, unix.ENOENT) || errors.Is(fault, unix.EXDEV) { // deleted, moved and so marked, or mounted there
			return false
		} else if fault != nil {
			err = fault
			return false
		}
		defer f.Close()
		s, fault := g.examine(f, 0)
		if fault == nil && f.Is(unix.S_IFDIR) {
			if s.mark.InForce { // its own request may have had a path that is no more
				g.send(s.mark.Task, job{path: s.Path, id: s.mark.ID})
			}
			return true
		}
		// Someone else's file may have other names, in places that the task cannot touch.
		if fault == nil && (f.Stat.Nlink == 1 || f.Stat.Uid == folder.Stat.Uid) {
			like := folder.mark
			if s.mark.InForce && s.mark.Refused&kernel.UseShared != 0 { // a move must not make it the mover's to read
				like.Task = s.mark.Task
			}
			fault = g.markAndConsider(s, like)
		}
		err = errors.Join(err, fault)
		return false
	})
	if err != nil || len(unread) > 0 {
		if g.ctx.Err() == nil {
			g.Emit(event.Event{
				Kind: event.KindGap, Reason: event.ReasonMarksLost, Count: 1, Task: g.Writer(folder.mark.Task), File: &event.File{Path: folder.Path},
				Detail: "a moved folder cannot be read whole, so all in it stays refused, and opening files on its device is slower",
			})
		}
		return err
	}
	_, err = g.marks.clear(folder.File, folder.mark, false) // a move since then has sent another job
	return err
}
