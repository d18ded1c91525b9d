package eventlog

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/seamwall/seamwall/pkg/event"
)

// A Visitor gets an event and its line, which is valid only during the call.
type Visitor func(e *event.Event, line []byte) error

// A Reader goes through a log once. It needs no daemon.
type Reader struct {
	// Only, if it is set, narrows the filter.
	Only func(*event.Event) bool
	// Damaged, if it is set, is told of each line that is passed over as no event.
	Damaged func(error)
	// Brief has it give Only and visitors no more of an event than Peek does.
	Brief bool

	// Earlier has, after the first Read, the full names of the tasks that are left out for having had the filter's ID before another.
	Earlier []string

	dir    string
	begun  bool
	filter event.Filter
	peeker Peeker
	first  uint64 // of the segment that it has reached
	offset int64
}

// NewReader returns a reader of the events in dir that a filter selects.
func NewReader(dir string, filter event.Filter) *Reader { return &Reader{dir: dir, filter: filter} }

// Read visits what has been written since the last call; if last is above 0,
// only that many of the latest. After a visitor's error, it goes on with the next event.
func (r *Reader) Read(last int, visit Visitor) error {
	segments, err := Segments(r.dir)
	if err != nil {
		return err
	}
	if err := r.findEarlier(segments); err != nil {
		return err
	}
	for len(segments) > 1 && (segments[1].First <= r.first || segments[1].First-1 <= r.filter.After) {
		segments = segments[1:]
	}
	if last > 0 {
		return r.readLast(segments, last, visit)
	}
	for i := 0; i < len(segments) && err == nil; i++ {
		if segments[i].First > r.first {
			r.first, r.offset = segments[i].First, 0
		}
		if segments[i].First == r.first {
			r.offset, err = r.readSegment(segments[i], r.offset, visit)
		}
	}
	return err
}

// readLast goes backward through the segments until it has enough.
func (r *Reader) readLast(segments []Segment, last int, visit Visitor) error {
	var kept [][]byte
	for i := len(segments) - 1; i >= 0 && len(kept) < last; i-- {
		var lines [][]byte
		end, err := r.readSegment(segments[i], 0, func(_ *event.Event, line []byte) error {
			lines = append(lines, bytes.Clone(line))
			return nil
		})
		if err != nil {
			return err
		}
		if i == len(segments)-1 {
			r.first, r.offset = segments[i].First, end
		}
		slices.Reverse(lines)
		kept = append(kept, lines[:min(len(lines), last-len(kept))]...)
	}
	for _, line := range slices.Backward(kept) {
		if e, _ := r.choose(line); e != nil { // as it was a moment ago
			if err := visit(e, line); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Reader) readSegment(s Segment, offset int64, visit Visitor) (int64, error) {
	return s.Lines(offset, func(line []byte) error {
		e, err := r.choose(line)
		if err != nil && r.Damaged != nil {
			r.Damaged(fmt.Errorf("%s is damaged at byte %d: %w", s.Path, offset, err))
		}
		if offset += int64(len(line)); e == nil {
			return nil
		}
		return visit(e, line)
	})
}

// choose returns the line's event if it is wanted.
func (r *Reader) choose(line []byte) (*event.Event, error) {
	e, err := r.peeker.Peek(line)
	early := r.filter
	if early.Labels, early.Destination = nil, ""; err != nil || !early.Match(e) || len(r.Earlier) > 0 && slices.Contains(r.Earlier, e.Task.FullName()) {
		return nil, err
	}
	if !r.Brief || r.filter.Labels != nil || r.filter.Destination != "" {
		e, err = Decode(line)
	}
	if err != nil || !r.filter.Match(e) || r.Only != nil && !r.Only(e) {
		return nil, err
	}
	return e, nil
}

// Follow reads as Read does, and then each new event, until the context ends.
// It calls idle whenever it has caught up. A slow follower delays nobody else.
func (l *Log) Follow(ctx context.Context, r *Reader, last int, visit Visitor, idle func()) error {
	for ; ; last = 0 {
		changed := l.Changed()
		if err := r.Read(last, visit); err != nil {
			return err
		}
		idle()
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}
