package harness

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
)

// Logged is a task as the log knows it.
type Logged struct {
	daemon *Daemon
	ID     string
}

// Events returns the task's events so far.
func (l Logged) Events(t testing.TB) (events []*event.Event) {
	t.Helper()
	for e, err := range l.daemon.Events(context.Background(), client.EventQuery{Filter: event.Filter{Task: l.ID}}) {
		Must(t, err)
		events = append(events, e)
	}
	return events
}

// Summary puts an event as "kind verdict reason name address port protocol path use keys".
func Summary(e *event.Event) string {
	d, file := cmp.Or(e.Destination, new(event.Destination)), cmp.Or(e.File, new(event.File))
	address, _ := d.Address.MarshalText()
	return strings.Join(strings.Fields(fmt.Sprintln(e.Kind, e.Verdict, e.Reason, d.Name, string(address), d.Port, d.Protocol, file.Path, file.Use, strings.Join(file.Keys.List(), " "))), " ")
}

// WantEvent waits for an event whose Summary has all the words, and returns it.
func (l Logged) WantEvent(t testing.TB, words string) *event.Event {
	t.Helper()
	return l.WantMatch(t, words, func(*event.Event) bool { return true })
}

// WantMatch is WantEvent for an event that also passes a check.
func (l Logged) WantMatch(t testing.TB, words string, check func(*event.Event) bool) (found *event.Event) {
	t.Helper()
	var seen []string
	Eventually(t, func() error {
		seen = nil
	next:
		for _, e := range l.Events(t) {
			seen = append(seen, Summary(e))
			for word := range strings.FieldsSeq(words) {
				if !strings.Contains(" "+Summary(e)+" ", " "+word+" ") {
					continue next
				}
			}
			if found = e; check(e) {
				return nil
			}
		}
		return fmt.Errorf("no event %q among:\n%s", words, strings.Join(seen[max(0, len(seen)-12):], "\n"))
	})
	return found
}

// WantSilence checks that an ended task had no refusal while it ran.
func (l Logged) WantSilence(t testing.TB) {
	t.Helper()
	l.WantEvent(t, "task ended")
	for _, e := range l.Events(t) {
		if e.Verdict == event.Denied && e.Reason != event.ReasonEnded || e.Verdict == event.Audited {
			t.Errorf("unwanted event: %s", Summary(e))
		}
	}
}
