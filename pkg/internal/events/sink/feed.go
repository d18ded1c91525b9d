package sink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

// maxQueued is how many events a sink holds in memory, beside those set aside.
const maxQueued = 256

// A cursor is what is stored of a sink: it is owed the events past After, those in Aside, and those of Spill and Later.
type cursor struct {
	After uint64   `json:"after"`
	Aside []uint64 `json:"aside,omitempty"`
	Spill spill    `json:"spill,omitzero"`
	Later []spill  `json:"later,omitempty"`
}

// Stats describe a sink since the daemon started.
type Stats struct {
	Name      string
	Delivered uint64
	Failures  uint64    // tries
	Dropped   uint64    // events that it was owed, and will never get
	Oldest    time.Time // of the events that it is owed; zero if there are none
	Fault     error     // of the last try
}

// A feed holds the events that a sink is owed. Only its round touches it, but for shown.
type feed struct {
	config  Config
	log     *eventlog.Log
	dir     string
	cursors store.Table[cursor]
	reader  *eventlog.Reader
	stored  cursor
	owed    []uint64 // what an earlier daemon had set aside, until it is read again

	read   uint64 // the last Seq
	queue  []parcel
	aside  []*held
	spills []spill
	// spilling says that no event since the last spill has been taken, so that it can grow.
	spilling bool
	refused  error // why the last event was set aside, or rejected

	stats Stats
	shown atomic.Pointer[Stats]
}

func newFeed(c Config, log *eventlog.Log, dir string, cursors store.Table[cursor]) *feed {
	at, known := cursors.Get(c.Name)
	// After a loss of power, the store can be ahead of the log.
	if began := log.Stats().Began; at.After > began || !known && !c.FromStart {
		at.After = began
	}
	if segments, _ := eventlog.Segments(dir); !known && c.FromStart && len(segments) > 0 { // an error comes again in fill
		at.After = segments[0].First - 1
	}
	at.Aside = slices.DeleteFunc(at.Aside, func(seq uint64) bool { return seq > at.After })
	var spills []spill
	for _, s := range append([]spill{at.Spill}, at.Later...) {
		if s.Last = min(s.Last, at.After); !s.isEmpty() {
			spills = append(spills, s)
		}
	}
	cursors.Put(c.Name, at)
	f := &feed{config: c, log: log, dir: dir, spills: spills, cursors: cursors, stored: at, owed: at.Aside, read: at.After, stats: Stats{Name: c.Name}}
	if len(f.owed) > 0 {
		at.After = slices.Min(f.owed) - 1
	}
	f.reader = eventlog.NewReader(dir, event.Filter{After: at.After})
	f.reader.Brief = true
	f.publish()
	return f
}

var errEnough = errors.New("the queue is full")

// fill reads on in the log, if the queue is empty.
func (f *feed) fill() error {
	if len(f.queue) > 0 {
		return nil
	}
	var missed uint64
	f.queue = nil
	err := f.reader.Read(0, func(e *event.Event, line []byte) error {
		fresh, at := e.Seq > f.read, slices.Index(f.owed, e.Seq)
		if fresh {
			missed, f.read = missed+e.Seq-f.read-1, e.Seq
		}
		if at >= 0 {
			f.owed = slices.Delete(slices.Clone(f.owed), at, at+1)
		}
		if !fresh && at < 0 || !f.config.wants(e) {
			return nil
		}
		whole, err := eventlog.Decode(line)
		switch p := (parcel{whole, bytes.Clone(line[:len(line)-1])}); {
		case err != nil:
			missed++
		case !fresh:
			f.setAside(p, 0)
		default:
			if f.queue = append(f.queue, p); len(f.queue) == maxQueued {
				return errEnough
			}
		}
		return nil
	})
	if err == nil || errors.Is(err, errEnough) {
		missed, f.owed, err = missed+uint64(len(f.owed)), nil, nil
	}
	f.drop(missed, "they were no longer in the log")
	return err
}

// dropExpired is for a receiver that has been failing for as long.
func (f *feed) dropExpired(ctx context.Context) {
	var count uint64
	for len(f.queue) > 0 && time.Since(f.queue[0].Time) >= retryFor && ctx.Err() == nil {
		f.queue, f.spilling, count = f.queue[1:], false, count+1
		_ = f.fill() // an error comes again at the next
	}
	f.drop(count, "its receiver failed for 72 hours")
}

func (f *feed) drop(count uint64, why string) {
	if count > 0 {
		f.stats.Dropped += count
		f.log.Append(event.Event{Kind: event.KindLost, Reason: event.ReasonUndelivered, Count: count, Detail: fmt.Sprintf("sink %s: %s", f.config.Name, why)})
	}
}

// dropParcels gives up so many of them. To log the loss of the word of a loss, or of its checkpoint, would never end.
func (f *feed) dropParcels(parcels []parcel, count uint64, why string) {
	if slices.ContainsFunc(parcels, func(p parcel) bool { return p.Reason != event.ReasonUndelivered && p.Kind != event.KindCheckpoint }) {
		f.drop(count, why)
	} else {
		f.stats.Dropped += count
	}
}

// publish has the cursor stored, and the counts shown.
func (f *feed) publish() {
	at, stats := cursor{After: f.read, Aside: slices.Clone(f.owed)}, f.stats
	if len(f.spills) > 0 {
		at.Spill, at.Later = f.spills[0], slices.Clone(f.spills[1:])
	}
	stats.Fault = cmp.Or(stats.Fault, f.refused)
	if len(f.queue) > 0 {
		at.After, stats.Oldest = f.queue[0].Seq-1, f.queue[0].Time
	}
	for _, h := range slices.Backward(f.aside) {
		at.Aside, stats.Oldest = append(at.Aside, h.Seq), h.Time
	}
	if f.shown.Store(&stats); at.After != f.stored.After || at.Spill != f.stored.Spill || !slices.Equal(at.Later, f.stored.Later) || !slices.Equal(at.Aside, f.stored.Aside) {
		f.stored = at
		f.cursors.Put(f.config.Name, at)
	}
}
