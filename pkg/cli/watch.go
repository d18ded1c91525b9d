package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/source/run"
	"github.com/seamwall/seamwall/pkg/internal/watch"
)

func watchCommand() *cli.Command {
	return &cli.Command{
		Name: "watch", Usage: "see tasks, refusals, questions and what awaits review on one screen, and act on them",
		Flags:  []cli.Flag{&cli.StringFlag{Name: "task", Usage: "only those of the task `ID`"}, stateDirFlag()},
		Before: wantArgs(0, 0),
		Action: func(c *cli.Context) error {
			if err := needTerminal("watch", "events --follow"); err != nil {
				return err
			}
			in, err := runningInstance(c)
			if err != nil {
				return err
			}
			return in.watch(c, client.ReviewQuery{Task: c.String("task")}, nil)
		},
	}
}

func needTerminal(what, instead string) error {
	if !term.IsTerminal(0) || !term.IsTerminal(1) {
		return usagef("%s needs a terminal (a script can use seamwall %s)", what, instead)
	}
	return nil
}

// watch leaves on the terminal what was done.
func (in instance) watch(c *cli.Context, q client.ReviewQuery, only []client.File) error {
	outcomes, err := watch.Run(c.Context, watch.Options{Client: in.Client, Query: q, Files: only, Near: near, Save: run.Save})
	for _, outcome := range outcomes {
		fmt.Println(outcome)
	}
	return err
}
