package eventlog

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// ParseLabels reads pairs like tenant=a.
func ParseLabels(pairs []string) (labels map[string]string, err error) {
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		switch before, repeated := labels[key]; {
		case !found || key == "":
			return nil, fmt.Errorf("%.100q is not KEY=VALUE", pair)
		case repeated && before != value:
			return nil, fmt.Errorf("a task has one value for the label %.100q, and two are given", key)
		case labels == nil:
			labels = map[string]string{}
		}
		labels[key] = value
	}
	return labels, nil
}

// ParseNarrowing reads the labels and the destination of a filter, as people type them.
func ParseNarrowing(pairs []string, typed string) (labels map[string]string, destination string, err error) {
	if labels, err = ParseLabels(pairs); err != nil || typed == "" {
		return labels, "", err
	}
	to, err := policy.ParseDestination(typed)
	if err == nil && to.Ports != (policy.PortRange{}) && !strings.Contains(typed, "://") {
		err = fmt.Errorf("the destination %.100q has a port (give only its name or address)", typed)
	}
	to.Ports = policy.PortRange{}
	return labels, to.String(), err
}

// Namesakes tells apart the tasks that have had one ID. It is shown their events in order.
type Namesakes struct{ names []string }

// Add takes an event of a task with that ID. Only a start makes an earlier one the latest again, as a handoff can come at any time.
func (n *Namesakes) Add(e *event.Event) {
	name := e.Task.FullName()
	switch known := slices.Index(n.names, name); {
	case e.Reason == event.ReasonStarted && known >= 0:
		n.names = append(slices.Delete(n.names, known, known+1), name)
	case e.Reason == event.ReasonStarted:
		n.names = append(n.names, name)
	case known < 0:
		n.names = slices.Insert(n.names, 0, name)
	}
}

// Earlier returns the full names of all but the one that started last.
func (n *Namesakes) Earlier() []string { return n.names[:max(len(n.names)-1, 0)] }

// findEarlier leaves a stream that is being resumed as it is.
func (r *Reader) findEarlier(segments []Segment) error {
	f := r.filter
	if r.begun || f.Task == "" || strings.Contains(f.Task, "@") || f.After > 0 {
		return nil
	}
	r.begun = true
	var namesakes Namesakes
	period, mention, latest := event.Filter{Task: f.Task, Since: f.Since, Until: f.Until}, []byte(`"task":{"id":"`+f.Task+`"`), "\x00"
	for _, s := range segments {
		_, err := s.Lines(0, func(line []byte) error {
			if !bytes.Contains(line, mention) {
				return nil
			}
			e, bad := r.peeker.Peek(line) // the reading itself reports that
			if bad != nil || !period.Match(e) || e.Task.Instance == latest && e.Reason != event.ReasonStarted {
				return nil //nolint:nilerr // as above
			}
			if e, bad = Decode(line); bad == nil && (r.Only == nil || r.Only(e)) {
				namesakes.Add(e)
				latest = e.Task.Instance
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	r.Earlier = namesakes.Earlier()
	return nil
}
