package sink

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	retryFor   = 72 * time.Hour  // from an event's time, and from when the receiver began to fail
	maxBackOff = 5 * time.Minute // while the receiver fails
	maxHoldOff = time.Hour       // for an event that is set aside, and for a Retry-After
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
	began   time.Time
	failing time.Time // since when; zero if it is not
	quiet   time.Time // until when what is aside is left alone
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
	if err := errors.Join(r.fill(), r.takeUpSpill()); err != nil {
		return r.failed(err), true
	} else if len(r.queue) == 0 {
		return r.retryAside(ctx), false
	}
	r.publish() // a receiver that hangs is behind from now
	if wait = r.deliver(ctx); wait == 0 {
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
	if rejected > 0 {
		r.refused = errors.New("the receiver rejects some events")
	} else if len(r.aside) == 0 {
		r.refused = nil
	}
	r.dropParcels(parcels, rejected, "its receiver rejected them")
	return nil
}

func (r *round) recovered() {
	if r.stats.Fault != nil {
		slog.Info("a sink works again", "sink", r.config.Name)
	}
	r.faults, r.stats.Fault, r.failing, r.quiet = 0, nil, time.Time{}, time.Time{}
	r.pace.Reset()
}

// deliver tries the front of the queue, and returns how long to leave the receiver alone.
func (r *round) deliver(ctx context.Context) time.Duration {
	parcels := r.queue[:min(len(r.queue), r.courier.most())]
	err := r.send(ctx, parcels)
	switch {
	case err == nil:
		r.queue, r.spilling = r.queue[len(parcels):], false
		r.recovered()
		return 0
	case ctx.Err() != nil:
		return time.Second
	}
	wait, status := r.failed(err), statusOf(err)
	if status == http.StatusInternalServerError {
		r.faults++
	}
	if isAboutContent(status) || r.faults >= maxFaults {
		r.passOver(parcels)
		if r.faults, r.refused = 0, err; isAboutContent(status) {
			r.pace.Reset()
			return 0
		}
	}
	if time.Since(r.failing) >= retryFor {
		r.dropExpired(ctx)
	}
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
	r.stats.Fault, r.failing = err, cmp.Or(r.failing, time.Now())
	wait := r.pace.NextBackOff()
	if refused := (*refusal)(nil); errors.As(err, &refused) {
		wait = max(wait, min(refused.retryAfter, maxHoldOff))
	}
	return wait
}
