package handoff

import (
	"cmp"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

func (g *Guard) report(a kernel.Attempt) {
	e := g.describe(a)
	g.terminals.tell(a, &e)
	g.Emit(e)
	// An attempt is lost only when the stream is full, so there is always one to notice it at.
	if lost, err := g.Kernel.TakeLost(); err == nil && lost > 0 {
		g.Emit(event.Event{Kind: event.KindLost, Reason: event.ReasonMarked, Count: lost})
	}
}

func (g *Guard) describe(a kernel.Attempt) event.Event {
	e := event.Event{
		Kind: event.KindHandoff, Verdict: event.Audited, Reason: event.ReasonMarked, Count: 1,
		Task: g.Writer(a.Task), Process: a.Process, File: &event.File{Path: a.Path, Use: string(uses[a.Use])},
	}
	if a.Refused {
		e.Verdict = event.Denied
	}
	if pid := g.Kernel.WriterOf(a.ID); pid != 0 && a.Cause.IsHosts() {
		e.Writer = &event.Process{PID: pid}
	}
	switch a.Cause {
	case kernel.CauseMarked, kernel.CauseUnjudged:
		if e.Detail = g.wayTo(a.ID, a.Task); a.Kind == 0 {
			break
		}
		j := g.judgement(a)
		if e.File.Keys, e.Detail = event.NewKeys(j.keys...), cmp.Or(j.problem, e.Detail); a.Cause == kernel.CauseUnjudged && j.keys == nil && j.problem == "" {
			e.Reason = event.ReasonUnjudged
		}
	case kernel.CauseSuspect:
		g.look(job{path: a.Path, id: a.ID, kind: a.Kind}) // so that the event can say whose content it is
		if w, found := g.ways.Get(wayKey(a.ID)); found {
			e.Task, e.Detail = g.Writer(w.Task), w.String()
		} else {
			e.Reason, e.Detail = event.ReasonUnjudged, "it had just been written, and was like something of the task's"
		}
	case kernel.CauseLeadsOut:
		e.File.Use, e.Detail = "write", "it is a symbolic link that leads out of the workspace"+g.wayToLink(a)
	case kernel.CauseLink:
		e.Detail = "it is a symbolic link" + g.wayToLink(a)
	case kernel.CauseFolder:
		e.Detail = "it is in a folder that the task moved"
	case kernel.CauseSealed:
		e.Reason = event.ReasonInUse
	case kernel.CauseRenumbered:
		e.Reason = event.ReasonRenumbered
	case kernel.CauseShared:
		e.Reason, e.Peer, e.File.Use = event.ReasonShared, g.Writer(a.Other), "shared"
	case kernel.CauseSocket:
		e.Kind, e.Reason = event.KindSocket, event.ReasonHostSocket
	case kernel.CauseQuota, kernel.CauseFull:
		// Without its path, a flood of these folds into one.
		e.Kind, e.Reason, e.File = event.KindLimit, event.ReasonQuota, nil
		e.Detail = cmp.Or(map[kernel.Cause]string{kernel.CauseQuota: "marked files"}[a.Cause], "marked files on this node")
	}
	return e
}

func (g *Guard) wayToLink(a kernel.Attempt) string {
	if _, unjudged := g.Kernel.Unjudged(a.ID); unjudged {
		g.look(job{path: a.Path, id: a.ID})
	}
	if way := g.wayTo(a.ID, a.Task); way != "" {
		return "; " + way
	}
	return ""
}

// judgement says what is wrong with a config that a consumer tried to read.
func (g *Guard) judgement(a kernel.Attempt) judged {
	known, found := g.verdicts.get(a.ID)
	f, err := nofollow.Open(a.Path)
	if err != nil {
		return known
	}
	defer f.Close()
	s, err := g.examine(f, a.Kind)
	if err != nil || s.mark.ID != a.ID || s.match.Config == nil || s.mark.Writers > 0 || found && known.writes == s.mark.Writes {
		return known
	}
	v, err := g.judge(s)
	if err != nil {
		return known
	}
	return g.verdicts.put(s.mark, v)
}
