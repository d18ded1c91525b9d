package sink

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
)

const maxAside, maxSpills = 1024, 1024

// A held event is retried apart from the queue.
type held struct {
	parcel
	due  time.Time
	pace *backoff.ExponentialBackOff
}

// A spill is a run of the log that was all refused while there was no room to hold it.
type spill struct {
	After uint64 `json:"after"`
	Last  uint64 `json:"last"`
}

func (s spill) isEmpty() bool { return s.After >= s.Last }

func (f *feed) setAside(p parcel, wait time.Duration) {
	f.aside = append(f.aside, &held{p, time.Now().Add(wait), newBackOff(maxHoldOff)})
}

// passOver lets the queue go on past what was refused, and loses none of it. Once there
// are too many spills the last grows, and so what was taken within it is sent again.
func (f *feed) passOver(parcels []parcel) {
	last := parcels[len(parcels)-1].Seq
	switch {
	case f.spilling && len(f.spills) > 0, len(f.spills) == maxSpills:
		f.spills[len(f.spills)-1].Last = last
	case len(f.aside)+len(parcels) <= maxAside:
		for _, p := range parcels {
			f.setAside(p, time.Second)
		}
	default:
		f.spills, f.spilling = append(f.spills, spill{parcels[0].Seq - 1, last}), true
	}
	f.queue = f.queue[len(parcels):]
}

// takeUpSpill reads the first from the log again, as far as there is room.
func (f *feed) takeUpSpill() error {
	if len(f.spills) == 0 || len(f.aside) > maxAside/2 {
		return nil
	}
	var missed uint64
	first := &f.spills[0]
	err := eventlog.NewReader(f.dir, event.Filter{After: first.After}).Read(0, func(e *event.Event, line []byte) error {
		if e.Seq > first.Last || len(f.aside) == maxAside {
			return errEnough
		}
		if missed, first.After = missed+e.Seq-first.After-1, e.Seq; f.config.wants(e) {
			f.setAside(parcel{e, bytes.Clone(line[:len(line)-1])}, 0)
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	if err == nil && len(f.aside) < maxAside {
		missed, f.spills = missed+first.Last-first.After, f.spills[1:]
	}
	f.drop(missed, "they were no longer in the log")
	return err
}

// retryAside tries the first event that is due, and returns how long it is until the next is.
func (r *round) retryAside(ctx context.Context) time.Duration {
	i := slices.IndexFunc(r.aside, func(h *held) bool { return !time.Now().Before(h.due) })
	if i >= 0 && ctx.Err() == nil && !time.Now().Before(r.quiet) {
		h := r.aside[i]
		err := r.send(ctx, []parcel{h.parcel})
		switch {
		case err == nil:
			if r.aside = slices.Delete(r.aside, i, i+1); len(r.queue) == 0 {
				r.recovered()
			}
		case ctx.Err() != nil:
		case time.Since(h.Time) >= retryFor && time.Since(r.began) >= retryFor:
			r.aside = slices.Delete(r.aside, i, i+1)
			r.stats.Failures++
			r.drop(1, "its receiver refused them for 72 hours")
		case isAboutContent(statusOf(err)):
			r.stats.Failures++
			h.due, r.refused = time.Now().Add(h.pace.NextBackOff()), err
		default:
			h.due, r.quiet = time.Now().Add(h.pace.NextBackOff()), time.Now().Add(r.failed(err))
		}
		if len(r.aside)+len(r.spills) == 0 {
			r.refused = nil
		}
	}
	next := maxHoldOff
	for _, h := range r.aside {
		next = min(next, time.Until(h.due))
	}
	if len(r.spills) > 0 && len(r.aside) <= maxAside/2 {
		next = 0
	}
	return max(next, time.Until(r.quiet))
}
