package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/events/report"
	"github.com/seamwall/seamwall/pkg/policy"
)

func reportCommand() *cli.Command {
	return &cli.Command{
		Name: "report", Usage: "write one HTML page on what a task ran, reached, was refused and handed off", ArgsUsage: "ID",
		Description: "A live task is inspected first. The page is made from the log, loads nothing and runs no script.",
		Flags:       []cli.Flag{outFlag("page"), stateDirFlag()}, Before: wantArgs(1, 1), Action: writeReport,
	}
}

func writeReport(c *cli.Context) error {
	in, err := instanceOf(c)
	if err != nil {
		return err
	}
	id := in.taskID(c, c.Args().First())
	if id == "" {
		return usagef("the task's ID is empty")
	}
	_, _ = in.Inspect(c.Context, id) // for a live task, this logs the findings; the page says if there are none
	page := report.New()
	err = in.eachEvent(c, client.EventQuery{Filter: event.Filter{Task: id}}, func(e *event.Event, _ []byte) error {
		page.Add(e)
		return nil
	})
	if err != nil && !errors.Is(err, errDamaged) {
		return err
	} else if page.IsEmpty() {
		return exit{statusNo, fmt.Errorf("the log has no event of a task named %.140q (seamwall events --kind task lists them)", id)}
	}
	page.Damaged, page.Policy = err != nil, in.revision(page.PolicyDigest())
	// A pause of the node is in none of the task's own events.
	for _, kind := range []event.Kind{event.KindAdmin, event.KindGap, event.KindLost} {
		_ = in.eachEvent(c, client.EventQuery{Filter: event.Filter{Kind: kind}}, page.AddOfNode) // as above
	}
	return cmp.Or(writeOut(c, "seamwall-"+id+".html", page.Write), err)
}

// revision returns a policy that the log has kept, or nil. Only root can read those.
func (in instance) revision(digest string) *policy.Policy {
	content, _ := eventlog.ReadRevision(in.layout, digest) // then it does not parse
	policies, _, err := policy.Parse("revision", content)
	if err != nil {
		return nil
	}
	return policies[0]
}
