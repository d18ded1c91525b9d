package task

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/policy"
)

var errNoCgroup = errors.New("the task has no cgroup (give --cgroup too)")

// support is what the kernel can do for this task.
func (t *task) support() Support {
	support := t.registry.supported()
	if len(t.cgroups()) == 0 {
		support.Handoff, support.Fallback = errNoCgroup, client.Unavailable
	}
	return support
}

// gaps says what the task's policy asks for and does not get.
func (t *task) gaps() []string {
	var gaps []string
	support, spec := t.support(), &t.record.Policy.Spec
	if a := t.record.Attached; a != nil {
		if gaps = slices.Clone(a.Warnings); len(t.record.ResolversInForce()) == 0 {
			gaps = append(gaps, "it can resolve no name, as the node's resolvers are on a loopback that it does not share (give --resolver, or egress.resolvers)")
		}
	}
	if gaps = append(gaps, t.record.Warnings...); support.Names != nil {
		gaps = append(gaps, fmt.Sprintf("names are not checked: %v", support.Names))
	}
	if len(t.unkept) > 0 {
		gaps = append(gaps, "marks will not outlast a reboot in "+strings.Join(t.unkept, ", ")+": the file system has no lasting identity")
	}
	var lacking []string
	if mode := spec.HandoffMode(); mode != policy.Off && mode != policy.Scan {
		lacking = append(lacking, "files")
	}
	if spec.SocketsMode() != policy.Off {
		lacking = append(lacking, "sockets")
	}
	switch what := strings.Join(lacking, " and "); {
	case what == "" || support.Handoff == nil:
	case support.Fallback == client.BestEffort:
		gaps = append(gaps, fmt.Sprintf("the guard on %s is best-effort, and can miss a call: %v", what, support.Handoff))
	case what == "sockets" || support.Fallback == client.Unavailable:
		gaps = append(gaps, fmt.Sprintf("%s are not guarded: %v", what, support.Handoff))
	case what == "files":
		gaps = append(gaps, fmt.Sprintf("files are not guarded, only scanned for review: %v", support.Handoff))
	default:
		gaps = append(gaps, fmt.Sprintf("files are not guarded, only scanned for review; sockets are not guarded: %v", support.Handoff))
	}
	return gaps
}

func (t *task) reportGaps() {
	for _, gap := range t.gaps() {
		t.log(event.Event{Kind: event.KindGap, Reason: event.ReasonUnavailable, Detail: gap})
	}
}

func (t *task) describe() *client.Task {
	spec, support := &t.record.Policy.Spec, t.support()
	d := &client.Task{
		Task: *t.record.Subject(), Cgroup: t.cgroupPath(), State: t.record.State, Started: t.record.Started, Paused: Until(t.registry.Pauses.Of(t.record.Key)),
		Egress: spec.Mode, Handoff: spec.HandoffMode(), Sockets: spec.SocketsMode(), Warnings: t.gaps(), Marked: t.marked, Seq: t.seq,
	}
	if usage, err := t.registry.Kernel.Usage(t.record.Key); err == nil && !t.ended {
		d.Marked = usage.Marks
	}
	if a := t.record.Attached; a != nil {
		d.Cgroup, d.Resolvers = "", t.record.ResolversInForce()
		for _, c := range a.Cgroups {
			d.Cgroup, d.Cgroups = a.Cgroups[0].Path, append(d.Cgroups, c.Path)
		}
		for _, link := range a.Links {
			d.Interfaces = append(d.Interfaces, client.Interface{Name: link.Name, Addresses: append([]netip.Prefix{}, link.Sources...)})
		}
	}
	if d.State != "" {
		d.Egress, d.Paused.Egress = policy.Enforce, time.Time{}
	} else if spec.TTL > 0 {
		d.Expires = d.Started.Add(time.Duration(spec.TTL))
	}
	if !d.Paused.Egress.IsZero() {
		d.Egress = policy.Audit
	}
	for mode, unsupported := range map[*policy.Mode]policy.Mode{&d.Handoff: policy.Scan, &d.Sockets: client.Unavailable} {
		switch {
		case *mode == policy.Off:
		case support.Fallback == client.Unavailable:
			*mode = client.Unavailable
		case support.Fallback == policy.Scan:
			*mode = unsupported
		case *mode == policy.Enforce && !d.Paused.Handoff.IsZero():
			*mode = policy.Audit
		case *mode == policy.Enforce && support.Fallback == client.BestEffort:
			*mode = client.BestEffort
		}
	}
	return d
}

// partsText lists what a task is made of, for the log.
func partsText(a *store.Attachment) string {
	a = a.Clone()
	var parts []string
	for _, c := range a.Cgroups {
		parts = append(parts, "cgroup "+c.Path)
	}
	for _, link := range a.Links {
		parts = append(parts, "interface "+link.Name)
	}
	return strings.Join(parts, ", ")
}
