package run

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/describe"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

const (
	maxPrinted = 50 // distinct refusals
	maxListed  = 8  // destinations in a line of the summary
	maxTotals  = 4096
)

// A reporter prints each of a task's refusals once, and sums up at its end.
type reporter struct {
	out     io.Writer
	lineEnd string

	mu      sync.Mutex
	printed map[string]bool
	totals  map[event.Verdict][]*total
	index   map[string]*total
	expired bool
}

type total struct {
	target string
	count  uint64
	bytes  event.Bytes
}

func newReporter(out io.Writer) *reporter {
	return &reporter{out: out, lineEnd: "\n", printed: map[string]bool{}, totals: map[event.Verdict][]*total{}, index: map[string]*total{}}
}

func (r *reporter) sayf(format string, args ...any) {
	fmt.Fprintf(r.out, "seamwall: %s%s", fmt.Sprintf(format, args...), r.lineEnd)
}

// follow returns once the task has ended, or the context has. It outlasts a restart of the daemon.
func (r *reporter) follow(ctx context.Context, c *client.Client, t *client.Task) {
	query := client.EventQuery{Filter: event.Filter{Task: t.ID, After: t.Seq}, Follow: true}
	for {
		for e, err := range c.Events(ctx, query) {
			if err != nil {
				break
			}
			if query.After = e.Seq; e.Reason == event.ReasonEnded {
				return
			}
			r.add(e)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func (r *reporter) add(e *event.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.Verdict == "" || e.Verdict == event.Allowed && e.Kind != event.KindEgress {
		return
	}
	r.expired = r.expired || e.Reason == event.ReasonTTL && e.Verdict == event.Denied
	target := describe.Target(e)
	if e.Kind == event.KindLost || len(r.index) >= maxTotals {
		target = "others"
	}
	if key := string(e.Verdict) + target; target != "" && e.Kind != event.KindHandoff {
		if r.index[key] == nil {
			r.index[key] = &total{target: target}
			r.totals[e.Verdict] = append(r.totals[e.Verdict], r.index[key])
		}
		t := r.index[key]
		if t.count += e.Count; e.Bytes != nil {
			t.bytes.Sent, t.bytes.Received = t.bytes.Sent+e.Bytes.Sent, t.bytes.Received+e.Bytes.Received
		}
	}

	key := string(e.Reason) + target
	if e.Verdict == event.Allowed || e.Kind == event.KindLost || r.printed[key] || len(r.printed) > maxPrinted {
		return
	}
	verb := "refused"
	if e.Verdict == event.Audited {
		verb = "would refuse"
	}
	switch r.printed[key] = true; {
	case len(r.printed) > maxPrinted:
		r.sayf("more refusals follow (see seamwall events --task %s)", e.Task.ID)
	case target == "":
		r.sayf("%s", describe.Why(e))
	default:
		r.sayf("%s %s: %s%s", verb, describe.Attempt(e), describe.Why(e), describe.Aside(describe.Remedy(e)))
	}
}

func (r *reporter) summarize(t *client.Task, status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sayf("task %s ended with status %d", t.ID, status)
	for _, line := range []struct {
		label   string
		verdict event.Verdict
	}{{"reached", event.Allowed}, {"refused", event.Denied}, {"would have refused", event.Audited}} {
		totals := r.totals[line.verdict]
		var items []string
		for _, t := range totals[:min(len(totals), maxListed)] {
			items = append(items, t.target+describe.Aside(describe.Amount(t.count, &t.bytes)))
		}
		if len(totals) > maxListed {
			items = append(items, fmt.Sprintf("and %d more", len(totals)-maxListed))
		}
		if len(items) > 0 {
			r.sayf("  %s %s", line.label, strings.Join(items, ", "))
		} else if line.verdict == event.Allowed {
			r.sayf("  reached nothing")
		}
	}
	if t.Marked > 0 && t.Handoff == policy.Enforce {
		r.sayf("  wrote %s; the host runs none until it is approved (see seamwall why PATH)", text.Count(t.Marked, "file"))
	}
}
