package eventlog

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
)

func open(t *testing.T, dir string) *Log {
	t.Helper()
	l, err := Open(dir, "node")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// readChain returns every event, having checked that each follows the one before.
func readChain(t *testing.T, dir string) (events []*event.Event) {
	t.Helper()
	prev := hash(nil)
	err := NewReader(dir, event.Filter{}).Read(0, func(e *event.Event, line []byte) error {
		if events = append(events, e); e.Prev != prev || e.Seq != uint64(len(events)) {
			return fmt.Errorf("the chain breaks at %s", line)
		}
		prev = hash(bytes.TrimSuffix(line, []byte("\n")))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return events
}

func TestChainCrossesSegmentsAndRestarts(t *testing.T) {
	dir, large := t.TempDir(), event.Event{Detail: strings.Repeat("x", segmentSize/3)}
	for range 2 {
		l := open(t, dir)
		for range 4 {
			l.Append(large)
		}
	}
	if segments, _ := listSegments(dir); len(segments) != 3 || len(readChain(t, dir)) != 8 {
		t.Errorf("got %v", segments)
	}
	var got []uint64
	collect := func(e *event.Event, _ []byte) error { got = append(got, e.Seq); return nil }
	if NewReader(dir, event.Filter{After: 5}).Read(0, collect) != nil || NewReader(dir, event.Filter{}).Read(2, collect) != nil || fmt.Sprint(got) != "[6 7 8 7 8]" {
		t.Errorf("got %v", got)
	}
}

func TestTornLineIsDroppedAndCounted(t *testing.T) {
	for _, torn := range []string{segmentName(1), segmentName(2)} {
		dir := t.TempDir()
		open(t, dir).Append(event.Event{Kind: event.KindTask})
		f, _ := os.OpenFile(filepath.Join(dir, torn), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		fmt.Fprint(f, `{"version":1,"seq":2,"pr`)
		_ = f.Close()
		open(t, dir).Append(event.Event{Kind: event.KindTask})
		if events := readChain(t, dir); len(events) != 3 || events[1].Kind != event.KindLost || events[1].Count != 1 {
			t.Errorf("got %+v", events)
		}
	}
}

func TestUnwritableEventsAreCounted(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	l.Append(event.Event{Count: 1})
	good := l.file
	l.file, _ = os.OpenFile("/dev/full", os.O_WRONLY, 0)
	l.Append(event.Event{Count: 3})
	l.Append(event.Event{Count: 4})
	_ = l.file.Close()
	l.file = good
	l.Append(event.Event{Count: 1})
	if events := readChain(t, dir); len(events) != 3 || events[1].Reason != event.ReasonLogIO || events[1].Count != 7 {
		t.Errorf("got %+v", events)
	}
}

func refusal(task, name string) event.Event {
	return event.Event{Kind: event.KindDNS, Verdict: event.Denied, Count: 1, Task: &event.Task{ID: task}, Destination: &event.Destination{Name: name}}
}

func TestRepeatsAreFolded(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		f := NewFolder(open(t, dir))
		for range 100 {
			f.Add(refusal("a", "x.test"))
		}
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
		f := NewFolder(open(t, dir))
		for range seconds {
			for i := range perSecond {
				f.Add(refusal("flood", fmt.Sprint(i, ".test")))
			}
			time.Sleep(time.Second)
		}
		f.Add(refusal("quiet", "x.test"))
		f.Close()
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
