package evidence

import (
	"bytes"
	"crypto/ed25519"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
)

// Trust is what a check goes by, beside the events.
type Trust struct {
	// Keys may sign. If there are none, the key that is kept with the events may.
	Keys []ed25519.PublicKey
	// Witnesses are checkpoints that were kept elsewhere, of any nodes.
	Witnesses []*event.Event
	// After leaves out the findings that concern no later event.
	After uint64
}

func (t *Trust) trusts(key string) bool {
	return slices.ContainsFunc(t.Keys, func(k ed25519.PublicKey) bool { return eventlog.KeyText(k) == key })
}

// A chain checks lines in order.
type chain struct {
	Result
	trust  Trust
	sparse bool // it is a selection, so events may be left out

	peeker    eventlog.Peeker
	prev      eventlog.Link
	unread    bool   // the line before was no event, and that has been said
	retained  uint64 // as the last good checkpoint has it
	expiredTo uint64 // retention took the events before it while the log was being read
	nodes     map[string]bool
	strangers map[string]int // each untrusted key's place among the findings
	witnesses map[uint64][]*event.Event
}

func newChain(trust Trust) *chain {
	c := &chain{trust: trust, prev: eventlog.Link{Hash: eventlog.Hash(nil)}, nodes: map[string]bool{}, strangers: map[string]int{}, witnesses: map[uint64][]*event.Event{}}
	c.Findings = []Finding{}
	for _, w := range trust.Witnesses {
		c.witnesses[w.Seq] = append(c.witnesses[w.Seq], w)
	}
	return c
}

func (c *chain) findf(problem Problem, first, last uint64, format string, args ...any) {
	if last > c.trust.After || last == 0 {
		c.Result.findf(problem, first, last, format, args...)
	}
}

// add returns the line's event as Peek gives it, or nil if it is none.
func (c *chain) add(line []byte, file string, number int) *event.Event {
	e, err := c.peeker.Peek(line)
	if err != nil {
		c.findf(Damaged, c.prev.Seq+1, c.prev.Seq+1, "line %d of %s is not an event: %v", number, file, err)
		c.unread = true
		return nil
	}
	switch want := c.prev.Seq + 1; {
	case e.Seq < want:
		c.findf(Misplaced, e.Seq, c.prev.Seq, "event %d comes after event %d (line %d of %s)", e.Seq, c.prev.Seq, number, file)
	case e.Seq == want && e.Prev != c.prev.Hash:
		c.findf(Edited, c.prev.Seq, c.prev.Seq, "event %d has been changed: event %d holds another hash for it (line %d of %s)", c.prev.Seq, e.Seq, number, file)
	case e.Seq > want && c.Events > 0 && !c.sparse && e.Seq != c.expiredTo && (!c.unread || e.Seq > want+1):
		c.findf(Missing, want, e.Seq-1, "%s missing (before line %d of %s)", span(want, e.Seq-1), number, file)
	}
	if c.Events++; c.Events == 1 {
		c.First, c.Began = e.Seq, e.Time
	}
	if e.Node != c.Node {
		c.Node = strings.Clone(e.Node)
	}
	c.nodes[c.Node] = true
	c.Last, c.Ended, c.Unsigned, c.unread = e.Seq, e.Time, c.Unsigned+1, false
	c.prev = eventlog.Link{Seq: e.Seq, Hash: eventlog.Hash(bytes.TrimSuffix(line, []byte("\n")))}
	if IsGap(e) {
		c.Gaps++
	}
	if e.Kind == event.KindCheckpoint {
		c.checkSignature(e.Seq, line)
	} else if e.Reason == event.ReasonLogAltered && e.Seq-1 > c.trust.After {
		if whole, err := eventlog.Decode(line); err == nil {
			c.findf(Altered, e.Seq-1, e.Seq-1, "in event %d the daemon found the log altered: %s", e.Seq, whole.Detail)
		}
	}
	for _, w := range c.witnesses[e.Seq] {
		c.compare(w, e)
	}
	delete(c.witnesses, e.Seq)
	return e
}

// IsGap reports whether an event says that enforcement, or the record of it, was not whole.
func IsGap(e *event.Event) bool {
	return e.Kind == event.KindGap || e.Kind == event.KindLost && e.Reason != event.ReasonUndelivered ||
		slices.Contains([]event.Reason{event.ReasonPaused, event.ReasonReleased, event.ReasonReset, event.ReasonCrashed}, e.Reason)
}

func (c *chain) checkSignature(seq uint64, line []byte) {
	e, err := eventlog.Decode(line)
	if err != nil || !eventlog.IsSigned(e) {
		c.findf(Edited, seq-1, seq, "checkpoint %d has a bad signature, so it or an event before it has been changed", seq)
		return
	}
	if key := e.Checkpoint.Key; !c.trust.trusts(key) {
		if at, said := c.strangers[key]; said {
			c.Findings[at].Last = seq
			return
		}
		before := len(c.Findings)
		if c.findf(OtherKey, seq, seq, "checkpoints from %d on are signed by %s, which is not a trusted key", seq, key); len(c.Findings) > before {
			c.strangers[key] = before
		}
		return
	}
	c.Key, c.Checkpoints, c.Unsigned, c.retained = e.Checkpoint.Key, c.Checkpoints+1, 0, e.Checkpoint.First
}

// concerns reports whether a witness is of this log. Whoever rewrites a log can
// replace its key, so one that has only the node's name is too.
func (c *chain) concerns(w *event.Event) bool {
	return c.trust.trusts(w.Checkpoint.Key) || c.nodes[w.Node]
}

func (c *chain) compare(w, e *event.Event) {
	switch {
	case !c.concerns(w):
	case w.Prev == e.Prev && e.Kind == event.KindCheckpoint:
		c.Witnessed = max(c.Witnessed, e.Seq)
	default:
		c.findf(Edited, c.Witnessed+1, e.Seq, "the copy of checkpoint %d is of another log: something from event %d to there has been rewritten", e.Seq, max(c.Witnessed+1, c.First))
	}
}

// lastWitness returns the highest Seq of this log's witnesses that no line has met.
func (c *chain) lastWitness() (last uint64) {
	for seq, witnesses := range c.witnesses {
		if slices.ContainsFunc(witnesses, c.concerns) {
			last = max(last, seq)
		}
	}
	return last
}
