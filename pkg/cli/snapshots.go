package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/internal/snapshot"
	"github.com/seamwall/seamwall/pkg/internal/source/run"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

func snapshotsCommand() *cli.Command {
	return &cli.Command{
		Name: "snapshots", Usage: "list your tasks that can be undone",
		Flags: []cli.Flag{outputFlag()},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return noSuchCommand(c)
			}
			return run.AsCaller(func(home string) error { return listSnapshots(c, snapshot.User{Home: home}) })
		},
		Subcommands: []*cli.Command{{
			Name: "remove", Usage: "delete snapshots", ArgsUsage: "[ID...]",
			Flags: []cli.Flag{&cli.BoolFlag{Name: "all", Usage: "those of all tasks that have ended", DisableDefaultText: true}},
			Action: func(c *cli.Context) error {
				if c.Args().Present() == c.Bool("all") {
					return usagef("give either the tasks' IDs, or --all")
				}
				return run.AsCaller(func(home string) error { return removeSnapshots(c, snapshot.User{Home: home}) })
			},
		}},
	}
}

func listSnapshots(c *cli.Context, u snapshot.User) (err error) {
	runs := slices.DeleteFunc(u.Runs(), func(r *snapshot.Run) bool { return r.Task == "" })
	if wantsJSON(c) {
		for _, r := range runs {
			err = errors.Join(err, printJSON(r))
		}
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TASK\tTAKEN\tSTATE\tWORKSPACE")
	for _, r := range runs {
		state := "ended"
		if r.Running {
			state = "running"
		} else if r.Undone {
			state = "undone"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", text.Escape(r.Task), r.Taken.Local().Format(time.DateTime), state, text.Escape(r.Roots[0]))
	}
	if err = table.Flush(); len(runs) > 0 {
		fmt.Printf("Together they hold %s.\n", text.Bytes(u.Size()))
	}
	return err
}

func noSnapshot(id string) error {
	return exit{statusUsage, fmt.Errorf("task %.100q has no snapshot of yours (run --snapshot takes one, and seamwall snapshots lists them)", id)}
}

func removeSnapshots(c *cli.Context, u snapshot.User) error {
	runs := slices.DeleteFunc(u.Runs(), func(r *snapshot.Run) bool {
		return !slices.Contains(c.Args().Slice(), r.Task) && (!c.Bool("all") || r.Running)
	})
	for _, id := range c.Args().Slice() {
		if !slices.ContainsFunc(runs, func(r *snapshot.Run) bool { return r.Task == id }) {
			return noSnapshot(id)
		}
	}
	if err := u.Remove(runs); err != nil {
		return exit{statusNo, err}
	}
	fmt.Println("removed", text.Count(len(runs), "snapshot"))
	return nil
}
