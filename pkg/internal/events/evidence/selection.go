package evidence

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
)

// A Selection is a task, a period, or a task within a period.
type Selection struct {
	Task  string    `json:"task,omitempty"`
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// concerns takes an event as Peek gives it.
func (s Selection) concerns(e *event.Event, line []byte) bool {
	if s.Task == "" || e.Task.Is(s.Task) {
		return true
	}
	if e.Reason != event.ReasonShared {
		return false
	}
	whole, err := eventlog.Decode(line)
	return err == nil && whole.Peer.Is(s.Task)
}

// An extent is where in the log a selection lies. It is shown every event in turn.
type extent struct {
	Selection
	first, last uint64 // 0 if nothing is selected
	closing     uint64 // the first checkpoint from last on
	started     bool   // the first is the task's start
	running     bool
	ended       bool // before the period
	// pauses holds, by task or "", those that had not ended before first.
	pauses map[string][][]byte
	// outage holds what the daemon said of a full disk or a crash that lasted past the period.
	outage [][]byte
	past   bool // the log has gone on as usual since
}

func (x *extent) see(e *event.Event, line []byte) {
	inPeriod := event.Filter{Since: x.Since, Until: x.Until}.Match(e)
	switch {
	case inPeriod && x.concerns(e, line):
		if x.first == 0 {
			x.first, x.started, x.running = e.Seq, e.Reason == event.ReasonStarted, !x.ended
		}
		if x.last, x.closing = e.Seq, 0; e.Kind == event.KindTask && x.Task != "" {
			x.running = e.Reason != event.ReasonEnded
		}
	case inPeriod && x.running && BearsOnAll(e):
		x.first, x.last, x.closing = cmp.Or(x.first, e.Seq), e.Seq, 0
	case !x.Until.IsZero() && !e.Time.Before(x.Until):
		x.past = x.past || !slices.Contains([]event.Reason{event.ReasonLogIO, event.ReasonCrashed, event.ReasonLogAltered}, e.Reason)
		if !x.past && (x.running || x.Task == "") {
			x.outage = append(x.outage, bytes.Clone(line))
		}
	case x.first == 0 && (e.Task == nil || x.concerns(e, line)):
		if x.followPauses(e, line); e.Kind == event.KindTask && x.Task != "" {
			x.ended = e.Reason == event.ReasonEnded
			x.running = !x.ended
		}
	}
	if e.Kind == event.KindCheckpoint && x.first > 0 && x.closing == 0 {
		x.closing = e.Seq
	}
}

// BearsOnAll reports whether an event is of the whole node, and belongs in any task's record.
func BearsOnAll(e *event.Event) bool {
	return e.Task == nil && (IsGap(e) || e.Reason == event.ReasonResumed)
}

func (x *extent) followPauses(e *event.Event, line []byte) {
	var task string
	if e.Task != nil {
		task = e.Task.ID
	}
	if e.Kind != event.KindAdmin && e.Kind != event.KindTask {
		return
	}
	if whole, err := eventlog.Decode(line); err == nil && EndsPause(whole) {
		if delete(x.pauses, task); task == "" && whole.Actor != nil {
			clear(x.pauses) // to resume the node resumes its tasks
		}
	} else if e.Reason == event.ReasonPaused || e.Reason == event.ReasonResumed && x.pauses[task] != nil {
		x.pauses[task] = append(x.pauses[task], bytes.Clone(line))
	}
}

// EndsPause reports whether nothing of its task, or of the node if it has none, is paused after an event.
func EndsPause(e *event.Event) bool {
	return e.Reason == event.ReasonResumed && e.Detail != client.FeatureEgress && e.Detail != client.FeatureHandoff ||
		e.Reason == event.ReasonReset || e.Kind == event.KindTask && e.Reason == event.ReasonEnded
}

// holds reports whether an event goes into the bundle. A period is taken whole,
// up to a checkpoint, so that its chain can be followed.
func (x *extent) holds(e *event.Event, line []byte) bool {
	switch {
	case x.first == 0 || e.Seq < x.first || e.Seq > max(x.last, x.closing):
		return false
	case x.Task == "" || e.Kind == event.KindCheckpoint:
		return true
	}
	return e.Seq <= x.last && (BearsOnAll(e) || x.concerns(e, line))
}
