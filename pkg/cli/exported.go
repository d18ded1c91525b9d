package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventfile"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// maxExported bounds the events that are held, to be put in order.
const maxExported = 1_000_000

func fromFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "from", Usage: "read a bundle or exported events in `FILE`, a folder of them, or - for standard input, in place of this node's log; may be repeated"}
}

// readExported returns the events of --from that are wanted, in the order of time. One that several files have comes once.
func readExported(c *cli.Context, wanted func(*event.Event) bool) (events []*event.Event, err error) {
	for _, name := range c.StringSlice("from") {
		err := eventfile.Read(name, func(e *event.Event) {
			if len(events) <= maxExported && wanted(e) {
				events = append(events, e)
			}
		})
		if errors.Is(err, eventfile.ErrTorn) {
			fmt.Fprintf(os.Stderr, "seamwall: warning: %s: %s\n", text.Escape(name), text.Escape(err.Error()))
		} else if err != nil {
			return nil, usagef("%s: %w", name, err)
		}
		if len(events) > maxExported {
			return nil, usagef("over the limit of %d events match (narrow them, as with --since)", maxExported)
		}
	}
	slices.SortFunc(events, func(a, b *event.Event) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Prev, b.Prev))
	})
	return slices.CompactFunc(events, func(a, b *event.Event) bool { return a.Node == b.Node && a.Seq == b.Seq && a.Prev == b.Prev }), nil
}

// latestOnly leaves out the events of the tasks that had an ID before its last one.
func latestOnly(events []*event.Event, id string) []*event.Event {
	var namesakes eventlog.Namesakes
	for _, e := range events {
		if e.Task.Is(id) {
			namesakes.Add(e)
		}
	}
	noteEarlier(namesakes.Earlier())
	return slices.DeleteFunc(events, func(e *event.Event) bool {
		return e.Task.Is(id) && slices.Contains(namesakes.Earlier(), e.Task.FullName())
	})
}

func noteEarlier(names []string) {
	if len(names) > 0 {
		fmt.Fprintf(os.Stderr, "seamwall: this is the last of %d tasks with that ID (for an earlier one, give its full name: %s)\n",
			len(names)+1, text.Escape(strings.Join(names[max(len(names)-5, 0):], ", ")))
	}
}

func visitExported(c *cli.Context, r reading, visit eventlog.Visitor) error {
	if r.Follow {
		return usagef("--follow is for this node's log, so it does not go with --from")
	}
	isStart := event.Filter{Task: r.Task, Reason: event.ReasonStarted, Since: r.Since, Until: r.Until}
	events, err := readExported(c, func(e *event.Event) bool {
		return r.Match(e) && (!r.unsigned || e.Kind != event.KindCheckpoint) || r.Task != "" && isStart.Match(e)
	})
	if r.Task != "" {
		events = slices.DeleteFunc(latestOnly(events, r.Task), func(e *event.Event) bool { return !r.Match(e) })
	}
	if r.Last > 0 {
		events = events[max(len(events)-r.Last, 0):]
	}
	for i := 0; i < len(events) && err == nil; i++ {
		line, _ := json.Marshal(events[i]) // it has just been JSON
		err = visit(events[i], append(line, '\n'))
	}
	return err
}
