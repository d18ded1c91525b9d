package sink

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// A receiver answers as it is told to, and notes what it took.
type receiver struct {
	batch int

	mu     sync.Mutex
	answer func(detail string) error
	tries  []time.Time
	taken  []string
}

var errDown, errHang = errors.New("down"), errors.New("hang")

func (r *receiver) most() int { return max(r.batch, 1) }

func (r *receiver) set(answer func(detail string) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = answer
}

func always(err error) func(string) error { return func(string) error { return err } }

func (r *receiver) send(ctx context.Context, parcels []parcel) (uint64, error) {
	err := r.take(parcels)
	if errors.Is(err, errHang) {
		<-ctx.Done()
	}
	return 0, err
}

func (r *receiver) take(parcels []parcel) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tries = append(r.tries, time.Now())
	for _, p := range parcels {
		if err := r.answer(p.Detail); err != nil {
			return err
		}
	}
	for _, p := range parcels {
		r.taken = append(r.taken, p.Detail)
	}
	return nil
}

func (r *receiver) want(t *testing.T, taken ...string) {
	t.Helper()
	synctest.Wait()
	if !slices.Equal(r.taken, taken) {
		t.Errorf("want %q, got %q", taken, r.taken)
	}
}

// A node is what a daemon has of sinks.
type node struct {
	*Group
	log   *eventlog.Log
	store *store.Store
}

func start(t *testing.T, dir string, receivers ...*receiver) *node {
	l := layout.Layout{State: dir}
	s, err := store.Open(l.Store())
	must(t, err)
	log, err := eventlog.Open(eventlog.Options{Layout: l, Limits: eventlog.Limits{SegmentSize: 16 << 10}})
	must(t, err)
	n := &node{new(Group), log, s}
	for i, r := range receivers {
		n.add(Config{Name: fmt.Sprint("sink", i), Kinds: []event.Kind{event.KindHandoff}}, r, log, l.Events(), s)
	}
	n.start(s)
	return n
}

func (n *node) emit(details ...string) {
	for _, detail := range details {
		n.log.Append(event.Event{Kind: event.KindHandoff, Count: 1, Detail: detail})
		n.log.Append(event.Event{Kind: event.KindEgress, Count: 1, Detail: "unwanted"})
	}
}

func (n *node) stop(t *testing.T) {
	n.Close()
	must(t, n.log.Close(), n.store.Close())
}

func numbers(n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(i))
	}
	return all
}

func TestBackOffLasts72HoursAndThenCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &receiver{answer: always(errDown)}
		n := start(t, t.TempDir(), r)
		defer n.stop(t)
		n.emit(numbers(300)...)
		time.Sleep(71 * time.Hour)
		n.emit("late")
		if synctest.Wait(); n.Stats()[0].Dropped > 0 || time.Since(n.Stats()[0].Oldest) < 71*time.Hour {
			t.Errorf("got %+v", n.Stats())
		}
		waits := map[time.Duration]bool{}
		for i := 1; i < len(r.tries); i++ {
			wait, middle := r.tries[i].Sub(r.tries[i-1]), min(time.Second<<min(i-1, 20), maxBackOff)
			if waits[wait] = true; wait < middle/2 || wait > middle*3/2 {
				t.Fatalf("wait %d was %s", i, wait)
			}
		}
		time.Sleep(2 * time.Hour)
		r.set(always(nil))
		time.Sleep(2 * maxBackOff)
		if r.want(t, "late"); len(waits) < 500 || n.Stats()[0].Dropped != 300 || n.Stats()[0].Fault != nil || !n.Stats()[0].Oldest.IsZero() {
			t.Errorf("got %+v after %d different waits", n.Stats(), len(waits))
		}
	})
}

func TestRetryAfterIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &receiver{answer: always(&refusal{http.StatusTooManyRequests, 10 * time.Minute})}
		n := start(t, t.TempDir(), r)
		defer n.stop(t)
		n.emit("a")
		time.Sleep(time.Minute)
		r.set(always(nil))
		n.emit("b")
		time.Sleep(8 * time.Minute)
		r.want(t)
		time.Sleep(2 * time.Minute)
		r.want(t, "a", "b")
	})
}

func TestRestartsLoseNothingAndAHungReceiverDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, hung, quick, all := t.TempDir(), &receiver{answer: always(errHang)}, &receiver{answer: always(nil), batch: 7}, numbers(600)
		n := start(t, dir)
		n.emit("from before the sinks")
		n.stop(t)
		for i := 0; i < len(all); i += 200 {
			n = start(t, dir, hung, quick)
			n.emit(all[i : i+200]...)
			quick.want(t, all[:i+200]...)
			n.stop(t)
		}
		hung.set(always(nil))
		defer start(t, dir, hung, quick).stop(t)
		hung.want(t, all...)
		quick.want(t, all...)
	})
}

func TestARefusedEventHoldsUpNoOtherAndIsStillOwed(t *testing.T) {
	for status, batch := range map[int]int{http.StatusForbidden: 1, http.StatusBadRequest: 10, http.StatusInternalServerError: 1} {
		synctest.Test(t, func(t *testing.T) {
			dir, r := t.TempDir(), &receiver{batch: batch, answer: func(detail string) error {
				if detail == "hostile" {
					return &refusal{status: status}
				}
				return nil
			}}
			n, choosy := start(t, dir, r), r.answer
			r.set(always(errDown)) // so that the next three are read together
			n.emit("first")
			synctest.Wait()
			n.emit("a", "hostile", "b")
			synctest.Wait()
			r.set(choosy)
			time.Sleep(10 * time.Minute)
			r.want(t, "first", "a", "b")
			n.stop(t)
			r.set(always(nil))
			defer start(t, dir, r).stop(t)
			r.want(t, "first", "a", "b", "hostile")
		})
	}
}

func TestAWrongSecretLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, all := &receiver{answer: always(&refusal{status: http.StatusBadRequest})}, numbers(3*maxAside)
		n := start(t, t.TempDir(), r)
		defer n.stop(t)
		n.emit(all...)
		time.Sleep(time.Hour)
		if synctest.Wait(); n.Stats()[0].Fault == nil {
			t.Error("no fault is shown")
		}
		r.set(always(nil))
		time.Sleep(2 * maxHoldOff)
		synctest.Wait()
		slices.Sort(r.taken)
		r.want(t, slices.Sorted(slices.Values(all))...)
	})
}

func TestEventsThatExpireUnsentAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, r := t.TempDir(), &receiver{answer: always(errDown)}
		n := start(t, dir, r)
		n.emit(numbers(100)...)
		n.stop(t)
		segments, err := eventlog.Segments(layout.Layout{State: dir}.Events())
		must(t, err, os.Remove(segments[0].Path))
		r.set(always(nil))
		n = start(t, dir, r)
		defer n.stop(t)
		if r.want(t, numbers(100)[segments[1].First/2:]...); n.Stats()[0].Dropped != segments[1].First-1 {
			t.Errorf("got %+v", n.Stats())
		}
	})
}

func TestAFloodOfRefusedEventsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, r := t.TempDir(), &receiver{answer: func(detail string) error {
			if detail == "hostile" {
				return &refusal{status: http.StatusForbidden}
			}
			return nil
		}}
		n := start(t, dir, r)
		n.emit(append(slices.Repeat([]string{"hostile"}, maxAside+10), "a", "hostile", "b")...)
		if r.want(t, "a", "b"); n.Stats()[0].Dropped != 0 || n.Stats()[0].Fault == nil {
			t.Errorf("got %+v", n.Stats())
		}
		n.stop(t)
		r.set(always(nil))
		defer start(t, dir, r).stop(t)
		r.want(t, append([]string{"a", "b"}, slices.Repeat([]string{"hostile"}, maxAside+11)...)...)
	})
}

func TestAWrongSecretLosesNothingAcrossRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, r, each := t.TempDir(), &receiver{answer: always(&refusal{status: http.StatusForbidden})}, slices.Repeat([]string{"a"}, maxAside+10)
		for range 3 {
			n := start(t, dir, r)
			n.emit(each...)
			r.want(t)
			n.stop(t)
		}
		r.set(always(nil))
		defer start(t, dir, r).stop(t)
		r.want(t, slices.Repeat(each, 3)...)
	})
}

func TestOneFailureDropsNoOldBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, r := t.TempDir(), &receiver{answer: always(errDown)}
		n := start(t, dir, r)
		n.emit("a")
		n.stop(t)
		time.Sleep(2 * retryFor)
		defer start(t, dir, r).stop(t)
		time.Sleep(time.Minute)
		r.set(always(nil))
		time.Sleep(2 * maxBackOff)
		r.want(t, "a")
	})
}

type rejecter struct{ calls int }

func (*rejecter) most() int { return maxQueued }

func (r *rejecter) send(_ context.Context, parcels []parcel) (uint64, error) {
	if r.calls++; r.calls > 10 {
		return 0, nil
	}
	return uint64(len(parcels)), nil
}

func TestRejectionsDoNotFeedOnThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, r := t.TempDir(), new(rejecter)
		n := start(t, dir)
		n.add(Config{Name: "all"}, r, n.log, layout.Layout{State: dir}.Events(), n.store)
		n.emit("a")
		n.start(n.store)
		defer n.stop(t)
		if synctest.Wait(); r.calls != 2 || n.Stats()[0].Dropped != 3 || n.Stats()[0].Fault == nil {
			t.Errorf("got %+v after %d calls", n.Stats(), r.calls)
		}
	})
}

func TestVerdictsLeaveInANamedKindThatHasNone(t *testing.T) {
	c := Config{Kinds: []event.Kind{event.KindGap, event.KindHandoff}, Verdicts: []event.Verdict{event.Denied}}
	if !c.wants(&event.Event{Kind: event.KindGap}) || c.wants(&event.Event{Kind: event.KindHandoff, Verdict: event.Audited}) || c.wants(&event.Event{Kind: event.KindTask}) {
		t.Error("the filter is wrong")
	}
}
