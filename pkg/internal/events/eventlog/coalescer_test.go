package eventlog

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
)

func refusal(task, name string) event.Event {
	return event.Event{Kind: event.KindDNS, Verdict: event.Denied, Count: 1, Task: &event.Task{ID: task}, Destination: &event.Destination{Name: name}}
}

func TestRepeatsAreCoalesced(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		f := NewCoalescer(open(t, dir))
		for range 100 {
			f.Add(refusal("a", "x.test"))
		}
		f.log.Sync(patience)
		if len(readChain(t, dir)) != 1 {
			t.Error("the first was not written at once")
		}
		time.Sleep(time.Minute)
		if events := readChain(t, dir); len(events) != 2 || events[1].Count != 99 || len(f.byTask) != 0 {
			t.Errorf("got %+v, with %d tasks remembered", events, len(f.byTask))
		}
	})
}

func TestFloodIsBoundedExactAndHarmsNoOtherTask(t *testing.T) {
	dir := t.TempDir()
	const seconds, perSecond = 60, 3000
	synctest.Test(t, func(t *testing.T) {
		f := NewCoalescer(open(t, dir))
		for range seconds {
			for i := range perSecond {
				f.Add(refusal("flood", fmt.Sprint(i, ".test")))
			}
			time.Sleep(time.Second)
		}
		f.Add(refusal("quiet", "x.test"))
		f.Close()
		f.log.Sync(patience)
		if lost := f.log.Stats().Lost; lost < seconds*perSecond/2 {
			t.Errorf("only %d are counted as lost", lost)
		}
		time.Sleep(time.Minute)
	})
	events, counts := readChain(t, dir), map[string]uint64{}
	for _, e := range events {
		if counts[e.Task.ID] += e.Count; e.Task.ID == "quiet" && e.Kind == event.KindLost {
			t.Error("the quiet task's event was lost")
		}
	}
	if counts["flood"] != seconds*perSecond || counts["quiet"] != 1 || len(events) > 2*eventBurst+2*seconds*eventsPerSecond {
		t.Errorf("%d events count %v", len(events), counts)
	}
}

func TestNoFloodHidesARefusalOfAnotherSort(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		c := NewCoalescer(open(t, dir))
		for i := range 4 * eventBurst {
			allowed := refusal("a", fmt.Sprint(i/2, ".test"))
			allowed.Verdict = event.Allowed
			c.Add(allowed)
		}
		time.Sleep(2 * window)
		c.Add(refusal("a", "refused.test"))
		for i := range 2 * eventBurst {
			c.Add(refusal("a", fmt.Sprint(i, ".refused.test")))
		}
		c.Add(event.Event{Kind: event.KindHandoff, Verdict: event.Denied, Count: 1, Task: &event.Task{ID: "a"}})
		c.Close()
		time.Sleep(time.Minute)
	})
	events := readChain(t, dir)
	if !slices.ContainsFunc(events, func(e *event.Event) bool { return e.Destination != nil && e.Destination.Name == "refused.test" }) ||
		!slices.ContainsFunc(events, func(e *event.Event) bool { return e.Kind == event.KindHandoff }) {
		t.Error("a refusal was crowded out")
	}
}

func TestCommandsAreCountedExactlyAndHideNothing(t *testing.T) {
	dir := t.TempDir()
	const commands = 3 * execBurst
	task, process := &event.Task{ID: "a"}, &event.Process{PID: 1}
	synctest.Test(t, func(t *testing.T) {
		c := NewCoalescer(open(t, dir))
		for i := range commands {
			c.Add(event.Event{Kind: event.KindExec, Reason: event.ReasonRan, Count: 1, Task: task, Process: process})
			c.Add(event.Event{Kind: event.KindExec, Reason: event.ReasonWrote, Count: 1, Task: task, Process: process, File: &event.File{Path: "a.o"}})
			if i%1000 == 0 {
				c.log.Sync(patience)
			}
		}
		c.Add(refusal("a", "refused.test"))
		c.Add(event.Event{Kind: event.KindExec, Reason: event.ReasonWrote, Count: 1, Task: task, Process: process, File: &event.File{Path: "hook", Use: "exec"}})
		c.Close()
		time.Sleep(time.Minute)
	})
	events, counts := readChain(t, dir), map[string]uint64{}
	for _, e := range events {
		if counts[string(e.Kind)+" "+string(e.Reason)] += e.Count; e.File != nil {
			counts[e.File.Path]++
		}
	}
	if counts["exec ran"] != commands || counts["dns "] != 1 || counts["hook"] != 1 || len(events) > 2*execBurst+10 {
		t.Errorf("%d events count %v", len(events), counts)
	}
}

func TestARecordedEventWaitsItsTurnAndIsNeverLost(t *testing.T) {
	dir := t.TempDir()
	const distinct = recordBurst + 3*recordsPerSecond
	synctest.Test(t, func(t *testing.T) {
		f, began := NewCoalescer(open(t, dir)), time.Now()
		for i := range distinct {
			if err := f.Record(t.Context(), refusal("a", fmt.Sprint(i, ".test"))); err != nil || f.log.Stats().Seq != uint64(i+1) {
				t.Fatalf("after %d events, %d are written (%v)", i+1, f.log.Stats().Seq, err)
			}
		}
		if f.Close(); time.Since(began) < 2*time.Second || f.log.Stats().Lost > 0 {
			t.Errorf("it took %s, and lost %d", time.Since(began), f.log.Stats().Lost)
		}
	})
}
