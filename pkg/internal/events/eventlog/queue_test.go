package eventlog

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
)

func TestAStalledDiskHoldsUpNobodyAndRefusalsKeepTheirRoom(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		l, disk := open(t, dir), make(chan struct{})
		l.enqueue(1, 0, func() uint64 { <-disk; return 0 })
		synctest.Wait()
		allowed := event.Event{Kind: event.KindDNS, Verdict: event.Allowed, Count: 1}
		for range roomForAllowed + 100 {
			l.Append(allowed)
		}
		l.Append(refusal("a", "x.test"))
		if seq := l.Append(started)(); seq != 0 || l.Sync(patience) || l.Stats().Fault == nil {
			t.Errorf("event %d was written, under %+v", seq, l.Stats())
		}
		time.Sleep(time.Hour)
		close(disk)
		synctest.Wait()
		events := readChain(t, dir)
		refused := events[len(events)-2]
		if len(events) != roomForAllowed+3 || events[0].Reason != event.ReasonLogIO || events[0].Count != 100 || refused.Verdict != event.Denied || time.Since(refused.Time) < time.Hour {
			t.Errorf("got %d events, from %+v to %+v", len(events), events[0], refused)
		}
	})
}
