package event

import (
	"net/netip"
	"strings"
	"time"
)

// A Filter selects events. Its zero value selects all.
type Filter struct {
	Task    string // an ID, or ID@INSTANCE
	Kind    Kind
	Verdict Verdict
	Since   time.Time
	After   uint64 // only events with a greater Seq
	Reason  Reason
	Policy  string
	Until   time.Time // only events before it
	Except  Kind
	// Labels are all on the event's task.
	Labels map[string]string
	// Destination is a name in lower case, *. and a name, an address or a CIDR.
	Destination string
}

// Match reports whether the filter selects e.
func (f Filter) Match(e *Event) bool {
	for key, want := range f.Labels {
		if e.Task == nil {
			return false
		} else if value, found := e.Task.Labels[key]; !found || value != want {
			return false
		}
	}
	return e.Seq > f.After &&
		(f.Task == "" || e.Task.Is(f.Task)) &&
		(f.Kind == "" || e.Kind == f.Kind) &&
		(f.Except == "" || e.Kind != f.Except) &&
		(f.Verdict == "" || e.Verdict == f.Verdict) &&
		(f.Reason == "" || e.Reason == f.Reason) &&
		(f.Policy == "" || e.Task != nil && e.Task.Policy == f.Policy) &&
		(f.Destination == "" || e.Destination != nil && e.Destination.is(f.Destination)) &&
		!e.Time.Before(f.Since) && (f.Until.IsZero() || e.Time.Before(f.Until))
}

func (d *Destination) is(wanted string) bool {
	if suffix, isWildcard := strings.CutPrefix(wanted, "*"); isWildcard {
		return d.Name != "" && strings.HasSuffix(d.Name, suffix)
	} else if !strings.Contains(wanted, "/") {
		return d.Name == wanted || d.Address.IsValid() && d.Address.String() == wanted
	}
	network, err := netip.ParsePrefix(wanted)
	return err == nil && network.Contains(d.Address)
}
