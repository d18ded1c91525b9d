package task

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/policy"
)

const kept, byFolder, byCommand, granted, never = "203.0.113.1", "203.0.113.2", "203.0.113.3", "203.0.113.4", "203.0.113.5"

var root = new(event.Actor)

// A life takes one task through every change, and watches what the kernel would let it send.
type life struct {
	*world
	t        *testing.T
	task     *task
	commands sync.WaitGroup

	watching sync.Mutex
	// closed says from when something must hold no more. It is kept apart from the code under test.
	closed map[string]time.Time
}

// step gives a command two seconds, and goes on whether or not it has returned.
func (l *life) step(opens, closes string, command func()) {
	l.watching.Lock()
	delete(l.closed, opens)
	l.closed[closes] = time.Now().Add(time.Second)
	l.watching.Unlock()
	l.commands.Go(command)
	for range 20 {
		time.Sleep(100 * time.Millisecond)
		l.check()
	}
}

func (l *life) check() {
	synctest.Wait()
	l.watching.Lock()
	defer l.watching.Unlock()
	isClosed := func(what string) bool {
		from, closed := l.closed[what]
		return closed && !time.Now().Before(from)
	}
	reportedCut := l.task.status.Load().record.State != ""
	for _, address := range []string{kept, byFolder, byCommand, granted, never} {
		if l.reaches(l.task.key, address) && (reportedCut || isClosed("all") || isClosed(address) && isClosed("pause")) {
			l.t.Fatalf("after %v the task reaches %s (reported as cut off: %v)", time.Since(l.began), address, reportedCut)
		}
	}
}

func (l *life) idle(d time.Duration) {
	for range d / (2 * time.Second) {
		l.step("", "", func() {})
	}
}

func (l *life) change() {
	t := l.t
	l.step(granted, "", func() { _, _ = l.Allow("t", client.Grant{To: granted, For: policy.Duration(4 * time.Second)}, root) })
	l.step("", byFolder, func() { l.Reload(allowing(t, kept, byCommand)) })
	l.step("", granted, func() {})
	l.step("", byCommand, func() { _, _ = l.SetPolicy("t", allowing(t, kept), root) })
	l.step("pause", "", func() { _, _ = l.Pause(client.Pause{For: policy.Duration(time.Hour), Reason: "test"}, false, root) })
	l.step("", "pause", func() {
		if _, err := l.Pause(client.Pause{}, true, root); errors.Is(err, errInjected) { // it was not taken
			_, _ = l.Pause(client.Pause{}, true, root)
		}
	})
	l.step("", "all", func() { _, _ = l.Quarantine("t", false, root) })
	l.step("all", "", func() { _, _ = l.Quarantine("t", true, root) })
}

// wantSettled is for when every fault is over.
func (l *life) wantSettled() {
	l.idle(harmLasts + 2*lastRetry)
	d, s := l.task.want.Load(), l.task.status.Load()
	l.locked(func() {
		g, record := l.guards[l.task.key], string(d.record.Encode())
		if g.rules != d.settings || g.held || s.record != d.record || errors.Join(s.faults...) != nil || l.pinned[g.key] != record || l.stored[g.key] != record {
			l.t.Errorf("generation %d is wanted, %d is in force (held: %v) and %d reported, with %v\npinned %s\nstored %s",
				d.generation, g.rules.Generation, g.held, s.generation, s.faults, l.pinned[g.key], l.stored[g.key])
		}
	})
	if d.stage == running && !l.reaches(l.task.key, kept) {
		l.t.Error("what is allowed stays cut")
	}
}

func (l *life) wantGone() {
	l.idle(harmLasts + 2*lastRetry + 2*linger)
	l.commands.Wait()
	l.locked(func() {
		if left := len(l.guards) + len(l.pinned) + len(l.stored) + len(l.all()); left > 0 {
			l.t.Errorf("left: guards %v, pinned %v, stored %v", l.guards, l.pinned, l.stored)
		}
	})
}

// live returns how often each call was made.
func live(t *testing.T, attached *state.Attachment, h harm, victim string, nth int) (calls map[string]int) {
	synctest.Test(t, func(t *testing.T) {
		l := &life{world: newWorld(t), t: t, closed: map[string]time.Time{never: {}, granted: {}, "pause": {}}}
		l.harm, l.victim, l.nth = h, victim, nth
		starts := 0
		for err := errInjected; err != nil; starts++ { // one that fails must leave nothing
			if l.task, err = l.start("t", allowing(t, kept, byFolder, byCommand), attached); err != nil {
				time.Sleep(harmLasts + 2*lastRetry)
			}
			if starts > 1 {
				t.Fatal(err)
			}
		}
		l.change()
		l.wantSettled()
		l.step("", "all", func() { _, _ = l.Detach("t", client.Detachment{}, root) })
		l.wantSettled()
		// Its owner exits, or its cgroup is removed.
		if attached == nil {
			l.commands.Go(func() { _ = l.task.change(0, func(d *desired) error { return d.terminate("", 0) }) })
		} else {
			l.locked(func() { l.guards[l.task.key].gone = attached })
		}
		l.wantGone()
		if started, ended := l.logged(event.ReasonStarted), l.logged(event.ReasonEnded); victim != "Append" && (started != 1 || ended != 1) {
			t.Errorf("its start is logged %d times, and its end %d", started, ended)
		}
		l.locked(func() { calls = maps.Clone(l.calls) })
	})
	return calls
}

func TestATaskConvergesAndIsNeverLooserWhicheverCallFailsOrStalls(t *testing.T) {
	defer slog.SetLogLoggerLevel(slog.SetLogLoggerLevel(slog.LevelError + 1))
	// These only write to memory, and so can fail but not stall or go on failing.
	brief := []string{"NewKey", "SetPause", "Append"}
	for name, attached := range map[string]*state.Attachment{"run": nil, "attach": inCgroup("/a")} {
		calls := live(t, attached, "", "", 0)
		if len(calls) < 16 {
			t.Fatalf("a life makes only these calls: %v", calls)
		}
		for _, victim := range slices.Sorted(maps.Keys(calls)) {
			for _, h := range []harm{fail, stall, outage} {
				for nth := 1; nth <= min(calls[victim], 16) && (h == fail || !slices.Contains(brief, victim)); nth++ {
					t.Run(fmt.Sprint(name, "/", victim, nth, "/", h), func(t *testing.T) { live(t, attached, h, victim, nth) })
				}
			}
		}
	}
}
