// Package describe puts events into words. All that it returns is escaped.
package describe

import (
	"cmp"
	"fmt"
	"net"
	"path"
	"strconv"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

func host(d *event.Destination) string {
	if d.Name == "" && d.Address.IsValid() {
		return d.Address.String()
	}
	return d.Name
}

// Target names what an event is about: a destination or a file.
func Target(e *event.Event) string {
	d := e.Destination
	switch {
	case e.File != nil:
		return text.Escape(e.File.Path)
	case d == nil:
		return ""
	case host(d) == "":
		return "a raw or " + d.Protocol + " socket"
	}
	target := host(d)
	if e.Reason == event.ReasonNotResolver {
		target = d.Address.String()
	}
	if d.Port != 0 {
		target = net.JoinHostPort(target, strconv.Itoa(int(d.Port)))
	}
	if d.Protocol != "" && d.Protocol != "tcp" {
		target += "/" + d.Protocol
	}
	if e.Reason == event.ReasonReply {
		target = "callers from " + d.Address.String()
	}
	return text.Escape(target)
}

// Attempt says who tried what: "curl → example.com:443".
func Attempt(e *event.Event) string {
	if e.Process == nil || e.Process.Exe == "" || Target(e) == "" {
		return Target(e)
	}
	return text.Escape(path.Base(e.Process.Exe)) + " → " + Target(e)
}

// Why gives an event's reason, with whatever detail it has.
func Why(e *event.Event) string {
	why := e.Reason.Meaning()
	switch {
	case e.Kind == event.KindLost:
		why = "events whose details were not kept: " + why
	case e.Task != nil && (e.Reason == event.ReasonNotAllowed || e.Reason == event.ReasonNameNotAllowed):
		why = fmt.Sprintf("not in policy %q", e.Task.Policy)
	case e.Task != nil && e.Reason == event.ReasonDenyRule:
		why = fmt.Sprintf("denied by policy %q", e.Task.Policy)
	case e.Task != nil && e.File != nil && e.Reason == event.ReasonMarked:
		why = fmt.Sprintf("%s of a file that task %s wrote", e.File.Use, e.Task.ID)
	case e.Reason == event.ReasonUnavailable:
		return text.Escape(e.Detail)
	}
	if e.Detail != "" {
		why += ": " + e.Detail
	}
	return text.Escape(why)
}

// Remedy says what would lift a refusal, or returns "".
func Remedy(e *event.Event) string {
	if e.Reason == event.ReasonMarked && e.File != nil {
		return "read it, then: sudo seamwall approve " + text.ShellWord(e.File.Path)
	}
	d := e.Destination
	if d == nil || e.Verdict == event.Allowed {
		return ""
	}
	// A task chose the name, so only one that is plainly a host is suggested.
	to, err := policy.ParseDestination(host(d))
	if err != nil || to.String() != host(d) || strings.ContainsAny(to.Name, "*") || strings.HasPrefix(to.Name, "-") {
		return ""
	}
	if d.Port != 0 && d.Port != 443 {
		to.Ports = policy.PortRange{First: d.Port, Last: d.Port}
	}
	switch e.Reason {
	case event.ReasonNotAllowed, event.ReasonNameNotAllowed:
		if cmp.Or(d.Protocol, "tcp") != "tcp" {
			return fmt.Sprintf("add the rule {to: %q, protocol: %s} to a --policy file", to, d.Protocol)
		}
		return "add --allow " + text.ShellWord(to.String())
	case event.ReasonPrivateAddress:
		return fmt.Sprintf("add the rule {to: %q, private: true} to a --policy file", to)
	case event.ReasonNoName:
		return "if that is intended, give its rule verify: none"
	case event.ReasonNotResolver:
		return "list it under egress.resolvers in a --policy file"
	default:
		return ""
	}
}

// Amount gives an event's count and bytes, where they say anything.
func Amount(count uint64, bytes *event.Bytes) string {
	var parts []string
	if count > 1 {
		parts = append(parts, fmt.Sprintf("%d times", count))
	}
	if bytes != nil && *bytes != (event.Bytes{}) {
		parts = append(parts, text.Bytes(bytes.Sent)+" sent", text.Bytes(bytes.Received)+" received")
	}
	return strings.Join(parts, ", ")
}

// Aside returns " (s)", or "" for an empty s.
func Aside(s string) string {
	if s == "" {
		return ""
	}
	return " (" + s + ")"
}
