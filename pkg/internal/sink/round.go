package sink

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	retryFor   = 72 * time.Hour  // from an event's time
	maxBackOff = 5 * time.Minute // while the receiver fails
	maxHoldOff = time.Hour       // for an event that is set aside, and for a Retry-After
	maxAside   = 1024
	// maxFaults is how many answers of 500 in a row are put down to the event, not the receiver.
	maxFaults = 8
)

func newBackOff(most time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: time.Second, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: most}
}

// A round is one sink's deliveries. They go in order, but for what the receiver
// refuses for its content: a task chooses its file names, and must not be able
// to hold up the events that follow with one that a firewall dislikes.
type round struct {
	*feed
	courier courier
	pace    *backoff.ExponentialBackOff
	faults  int
}

// run returns when the context ends or, once closing has, when it would have to wait.
func (r *round) run(ctx, closing context.Context) {
	for ctx.Err() == nil {
		changed, last := r.log.Changed(), closing.Err() != nil
		wait, backingOff := r.step(ctx)
		if r.publish(); wait <= 0 {
			continue
		} else if last {
			return
		} else if backingOff {
			changed = nil
		}
		select {
		case <-closing.Done():
			if backingOff {
				return
			}
		case <-changed:
		case <-time.After(wait):
		}
	}
}

// step returns how long there is nothing more to do. Unless it is backing off, a new event ends that.
func (r *round) step(ctx context.Context) (wait time.Duration, backingOff bool) {
	if err := r.fill(); err != nil {
		return r.failed(err), true
	} else if len(r.queue) == 0 {
		return r.retryAside(ctx), false
	}
	r.publish() // a receiver that hangs is behind from now
	// A queue that is stuck for want of room needs what was set aside to go.
	if wait = r.deliver(ctx); wait == 0 || len(r.aside)+r.courier.most() > maxAside {
		r.retryAside(ctx)
	}
	return wait, wait > 0
}

func (r *round) send(ctx context.Context, parcels []parcel) error {
	rejected, err := r.courier.send(ctx, parcels)
	if err != nil {
		return err
	}
	r.stats.Delivered += uint64(len(parcels)) - rejected
	r.drop(rejected, "its receiver rejected them")
	return nil
}

// deliver tries the front of the queue, and returns how long to leave the receiver alone.
func (r *round) deliver(ctx context.Context) time.Duration {
	parcels := r.queue[:min(len(r.queue), r.courier.most())]
	err := r.send(ctx, parcels)
	switch {
	case err == nil:
		if r.stats.Fault != nil {
			slog.Info("a sink works again", "sink", r.config.Name)
		}
		r.queue, r.faults, r.stats.Fault = r.queue[len(parcels):], 0, nil
		r.pace.Reset()
		return 0
	case ctx.Err() != nil:
		return time.Second
	}
	wait, status := r.failed(err), statusOf(err)
	if status == http.StatusInternalServerError {
		r.faults++
	}
	if (isAboutContent(status) || r.faults >= maxFaults) && len(r.aside)+len(parcels) <= maxAside {
		for _, p := range parcels {
			r.setAside(p, time.Second)
		}
		if r.queue, r.faults = r.queue[len(parcels):], 0; isAboutContent(status) {
			r.pace.Reset()
			return 0
		}
	}
	r.dropExpired()
	return wait
}

func statusOf(err error) int {
	if refused := (*refusal)(nil); errors.As(err, &refused) {
		return refused.status
	}
	return 0
}

func isAboutContent(status int) bool {
	return slices.Contains([]int{
		http.StatusBadRequest, http.StatusForbidden, http.StatusNotAcceptable, http.StatusConflict,
		http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity,
	}, status)
}

// failed notes a failure, and returns how long to back off.
func (r *round) failed(err error) time.Duration {
	if r.stats.Failures++; r.stats.Fault == nil {
		slog.Warn("a sink is failing, and will be tried again", "sink", r.config.Name, "error", err)
	}
	r.stats.Fault = err
	wait := r.pace.NextBackOff()
	if refused := (*refusal)(nil); errors.As(err, &refused) {
		wait = max(wait, min(refused.retryAfter, maxHoldOff))
	}
	return wait
}

// retryAside tries the first event that is due, and returns how long it is until the next is.
func (r *round) retryAside(ctx context.Context) time.Duration {
	i := slices.IndexFunc(r.aside, func(h *held) bool { return !time.Now().Before(h.due) })
	if i >= 0 && ctx.Err() == nil {
		h := r.aside[i]
		err := r.send(ctx, []parcel{h.parcel})
		switch {
		case err == nil:
			if r.aside = slices.Delete(r.aside, i, i+1); len(r.queue) == 0 {
				r.stats.Fault = nil
			}
		case ctx.Err() != nil:
		case time.Since(h.Time) >= retryFor:
			r.aside = slices.Delete(r.aside, i, i+1)
			r.stats.Failures++
			r.drop(1, "its receiver refused them for 72 hours")
		default:
			r.stats.Failures++
			h.due = time.Now().Add(h.pace.NextBackOff())
		}
	}
	next := maxHoldOff
	for _, h := range r.aside {
		next = min(next, time.Until(h.due))
	}
	return next
}
