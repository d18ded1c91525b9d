package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

func asksCommand() *cli.Command {
	return &cli.Command{
		Name: "asks", Usage: "list the lookups that wait for you to allow or deny them",
		Flags:  []cli.Flag{&cli.StringFlag{Name: "task", Usage: "only those of the task `ID`"}, outputFlag(), stateDirFlag()},
		Before: wantArgs(0, 0), Action: listAsks,
	}
}

func listAsks(c *cli.Context) error {
	in, err := instanceOf(c)
	if err != nil {
		return err
	}
	asks, err := in.Asks(c.Context)
	table, only := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), c.String("task")
	if !wantsJSON(c) && err == nil {
		fmt.Fprintln(table, "TASK\tNAME\tPROGRAM\tWAITING")
	}
	for _, a := range asks {
		switch {
		case only != "" && a.Task.ID != only:
		case wantsJSON(c):
			err = errors.Join(err, printJSON(a))
		default:
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", a.Task.ID, text.Escape(a.Name), describe.Program(a.Process), time.Since(a.Time).Round(time.Second))
		}
	}
	return errors.Join(err, table.Flush())
}

func denyCommand() *cli.Command {
	return &cli.Command{
		Name: "deny", Usage: "answer a task's question with no", ArgsUsage: "NAME...",
		Flags:  []cli.Flag{&cli.StringFlag{Name: "task", Usage: "the task's `ID`", DefaultText: "the one that has asked"}, stateDirFlag()},
		Before: wantArgs(1, -1),
		Action: func(c *cli.Context) error {
			in, err := instanceOf(c)
			if err != nil {
				return err
			}
			id, err := in.askingTask(c)
			for _, name := range c.Args().Slice() {
				if err == nil {
					_, err = in.Deny(c.Context, id, name)
					err = answerOf(err)
				}
				if err != nil {
					return err
				}
				fmt.Printf("task %s is refused %s\n", id, text.Escape(name))
			}
			return nil
		},
	}
}

// askingTask returns that of --task, or else the only one that has an open question about each argument.
func (in instance) askingTask(c *cli.Context) (string, error) {
	if c.IsSet("task") {
		return in.taskID(c, c.String("task")), nil
	}
	asks, err := in.Asks(c.Context)
	if err != nil {
		return "", err
	}
	var ids []string
	for item := range strings.SplitSeq(strings.Join(c.Args().Slice(), ","), ",") {
		to, _ := policy.ParseDestination(item) // then nobody has asked
		before := len(ids)
		for _, a := range asks {
			if a.Name == to.Name {
				ids = append(ids, a.Task.ID)
			}
		}
		if len(ids) == before {
			return "", usagef("%s needs --task, since no task has an open question about %.100s (seamwall tasks lists them)", c.Command.Name, item)
		}
	}
	if ids = slices.Compact(slices.Sorted(slices.Values(ids))); len(ids) > 1 {
		return "", usagef("%s needs --task, since several have asked: %s", c.Command.Name, strings.Join(ids, ", "))
	}
	return ids[0], nil
}
