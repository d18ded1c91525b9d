package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

func tasksCommand() *cli.Command {
	return &cli.Command{
		Name: "tasks", Usage: "list the running tasks, and what is enforced for each",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "all", Usage: "also list what is left of detached tasks", DisableDefaultText: true},
			outputFlag(), stateDirFlag(),
		},
		Before: wantArgs(0, 0), Action: listTasks,
	}
}

func listTasks(c *cli.Context) error {
	in, err := instanceOf(c)
	if err != nil {
		return err
	}
	list := in.Tasks
	if c.Bool("all") {
		list = in.AllTasks
	}
	tasks, err := list(c.Context)
	if left := len(cgroup.Children("/" + in.layout.Name)); errors.Is(err, client.ErrNoDaemon) && left > 0 {
		return fmt.Errorf("%w; the kernel still enforces %s (start seamwall daemon)", err, text.Count(left, "task"))
	} else if err != nil {
		return err
	}
	if wantsJSON(c) {
		for _, t := range tasks {
			err = errors.Join(err, printJSON(t))
		}
		return err
	}
	shown := func(mode policy.Mode, paused time.Time) string {
		if mode == policy.Audit && !paused.IsZero() {
			return "paused"
		}
		return string(mode)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TASK\tPOLICY\tEGRESS\tHANDOFF\tAGE\tTTL\tSOCKETS\tATTACHED")
	for _, t := range tasks {
		left := "-"
		if !t.Expires.IsZero() {
			left = time.Until(t.Expires).Round(time.Second).String()
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", t.ID, t.Policy, cmp.Or(string(t.State), shown(t.Egress, t.Paused.Egress)), shown(t.Handoff, t.Paused.Handoff),
			time.Since(t.Started).Round(time.Second), left, shown(t.Sockets, t.Paused.Handoff), cmp.Or(partsOf(&t), "-"))
	}
	return table.Flush()
}

// partsOf lists an attached task's interfaces and cgroups.
func partsOf(t *client.Task) string {
	var parts []string
	for _, link := range t.Interfaces {
		parts = append(parts, link.Name)
	}
	return text.Escape(strings.Join(append(parts, t.Cgroups...), ", "))
}
