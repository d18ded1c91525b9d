package eventlog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
)

// Open continues a log. A last line that a crash tore is dropped, and counted as
// lost. Any other damage is logged and left as it is, for `log verify` to find.
func Open(opts Options) (*Log, error) {
	opts.Limits = cmp.Or(opts.Limits, DefaultLimits)
	l := &Log{opts: opts}
	var err error
	if l.key, err = LoadKey(opts.Layout); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if l.head, err = ReadHead(opts.Layout); err != nil && !errors.Is(err, os.ErrNotExist) {
		l.altered = err.Error()
	}
	crashed := l.head.Open
	if err := l.resume(err == nil && !crashed); err != nil {
		return nil, err
	}
	if l.head.Boot, l.head.Open = bootID(), true; l.head.Last != l.head.Signed && l.head.Last.Seq > 0 {
		l.unsigned = time.Now()
	}
	l.stats.Began = l.head.Last.Seq
	_ = l.makeKey() // on a full disk, each checkpoint tries again
	l.mu.Lock()
	l.catchUp()
	l.unlock()
	if crashed {
		l.Append(event.Event{Kind: event.KindAdmin, Reason: event.ReasonCrashed, Count: 1})
		l.Sync(patience)
	}
	return l, nil
}

// resume finds the end of the chain, and holds it against the head.
func (l *Log) resume(closed bool) error {
	closedAt := l.head.Last.Seq
	segments, err := Segments(l.opts.Layout.Events())
	if err != nil {
		return err
	}
	found := tail{last: Link{Hash: Hash(nil)}}
	var torn bool
	for ; len(segments) > 0; segments = segments[:len(segments)-1] {
		newest := segments[len(segments)-1]
		t, err := readTail(newest)
		if torn = torn || t.torn; err != nil {
			return err
		}
		if t.size > 0 {
			found = t
			break
		}
		if err := os.Remove(newest.Path); err != nil {
			return err
		}
	}
	hostname, _ := os.Hostname() // an event is still worth having without it
	l.opts.Node = cmp.Or(l.opts.Node, found.node, hostname)
	if l.head.Last, torn = l.head.End(), torn || found.torn; l.head.First == 0 {
		if l.head.First = 1; len(segments) > 0 {
			l.head.First = segments[0].First
		}
	}

	switch want := l.head.Last; {
	case torn && want.Seq == found.last.Seq+1 && want != l.head.Signed:
	case want.Seq > found.last.Seq:
		l.altered = fmt.Sprintf("it should end at event %d, and ends at %d", want.Seq, found.last.Seq)
		return nil
	case want.Seq == found.last.Seq && want.Seq > 0 && want != found.last:
		l.altered = fmt.Sprintf("event %d has been changed", want.Seq)
		return nil
	}
	if l.head.Last = found.last; found.damaged {
		l.altered = "its last line is not an event"
		return nil
	} else if closed && found.last.Seq > closedAt {
		l.altered = fmt.Sprintf("it was closed at event %d, and ends at %d", closedAt, found.last.Seq)
		return nil
	}
	if torn {
		l.head.Lost, l.stats.Lost = l.head.Lost+1, 1
	}
	if len(segments) == 0 {
		return nil
	}
	path := segments[len(segments)-1].Path
	if found.torn {
		err = os.Truncate(path, found.size)
	}
	if err != nil || found.size >= l.opts.Limits.SegmentSize {
		return err
	}
	return l.openSegment(path, found.began)
}

// A tail is how a segment ends.
type tail struct {
	size    int64 // of its whole lines
	last    Link  // of its last event
	node    string
	began   time.Time
	torn    bool // part of a line follows the whole ones
	damaged bool // the last whole line is no event
}

func readTail(s Segment) (t tail, err error) {
	content, err := os.ReadFile(s.Path)
	whole := content[:bytes.LastIndexByte(content, '\n')+1]
	t = tail{size: int64(len(whole)), last: Link{s.First, Hash(nil)}, torn: len(whole) < len(content)}
	var e event.Event
	if first, _, _ := bytes.Cut(whole, []byte("\n")); json.Unmarshal(first, &e) == nil {
		t.began = e.Time
	}
	for len(whole) > 0 {
		start := bytes.LastIndexByte(whole[:len(whole)-1], '\n') + 1
		line := whole[start : len(whole)-1]
		if e = (event.Event{}); json.Unmarshal(line, &e) == nil && e.Seq >= s.First {
			t.last, t.node = Link{e.Seq, Hash(line)}, e.Node
			break
		}
		whole, t.damaged = whole[:start], true
	}
	return t, err
}
