package task

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/internal/task/survey"
)

// repairEvery bounds for how long a link can be without its programs while the daemon runs.
const repairEvery = 400 * time.Millisecond

// watchLinks repairs the tasks' links, and follows those that come and go.
func (r *Registry) watchLinks() {
	tick := time.NewTicker(repairEvery)
	defer tick.Stop()
	for {
		select {
		case <-r.stop:
			return
		case <-tick.C:
		}
		var all []*network.Link
		byIndex := map[int]*network.Link{}
		for _, t := range r.live() {
			record := t.published.Load()
			if record == nil || record.Attached == nil || len(record.Attached.Links)+len(record.Attached.Namespaces) == 0 {
				continue
			}
			if all == nil {
				all, _ = network.Links() // there is always another tick
				for _, l := range all {
					byIndex[l.Index] = l
				}
			}
			// A task that is busy must not keep the others' links waiting.
			if t.mu.TryLock() {
				t.repairLinks(byIndex)
				t.mu.Unlock()
			}
			for _, known := range record.Attached.Namespaces {
				if known.Own && slices.ContainsFunc(all, func(l *network.Link) bool { return l.PeerNetns == known.ID && isUnsettled(record.Attached, l) }) {
					t.followNamespace(known)
				}
			}
		}
	}
}

func isUnsettled(a *store.Attachment, l *network.Link) bool {
	link := a.Link(l.Index)
	return link == nil && !slices.ContainsFunc(l.Tags, tagSyntax.MatchString) || link != nil && !survey.HasAddress(link)
}

func (t *task) repairLinks(present map[int]*network.Link) {
	if t.ended {
		return
	}
	var faults error
	for _, link := range t.record.Attached.Links {
		if l := present[link.Index]; l == nil || !slices.Contains(l.Tags, t.tag(link.Index)) {
			t.mayLackLinks = true // its own watcher sees to that, as to end a task can take long
			continue
		}
		displaced, err := t.guard.RepairLink(link.Index)
		if err != nil {
			if _, absent := network.ByIndex(link.Index); absent == nil {
				faults = errors.Join(faults, fmt.Errorf("interface %s cannot be guarded: %w", link.Name, err))
			}
		} else if displaced {
			t.log(event.Event{Kind: event.KindGap, Reason: event.ReasonDisplaced, Detail: "frames may have passed unjudged on " + link.Name})
		}
	}
	t.reportFault(faults)
}

// reportFault logs a gap once for as long as it lasts.
func (t *task) reportFault(err error) {
	if err == nil {
		t.fault = ""
	} else if err.Error() != t.fault {
		t.fault = err.Error()
		t.log(event.Event{Kind: event.KindGap, Reason: event.ReasonUnavailable, Detail: t.fault})
	}
}

// followNamespace guards the veths that one of the task's own namespaces has gained, and learns their first addresses.
func (t *task) followNamespace(known store.Namespace) {
	if !t.registry.attaching.TryLock() {
		return
	}
	defer t.registry.attaching.Unlock()
	if !t.mu.TryLock() {
		return
	}
	defer t.mu.Unlock()
	if t.ended {
		return
	}
	before, next := t.record.Attached, t.record.Attached.Clone()
	ns, found := survey.Reopen(before, known)
	if !found { // and its number may be another's now
		next.Namespaces = slices.DeleteFunc(next.Namespaces, func(other store.Namespace) bool { return other == known })
		t.logFailure("forget a namespace", t.setParts(next))
		return
	}
	defer ns.Close()
	exits, _ := ns.Exits() // there is always another tick
	for _, exit := range exits {
		if exit.NodeEnd == nil || !isUnsettled(before, exit.NodeEnd) || len(next.Links) >= survey.MaxLinks {
			continue
		}
		link, isNew := survey.LinkOf(exit, known.Cookie), before.Link(exit.NodeEnd.Index) == nil
		if !isNew && !survey.HasAddress(&link) {
			continue
		}
		next = next.Clone()
		next.PutLink(link)
		t.logFailure("store a link", t.setParts(next))
		if t.logFailure("guard a link", t.addLink(link, true)); isNew {
			t.log(event.Event{Kind: event.KindGap, Reason: event.ReasonLateLink, Detail: "until now, only its sockets were judged on " + link.Name})
		}
	}
}
