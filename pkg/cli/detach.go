package cli

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

func detachCommand() *cli.Command {
	return &cli.Command{
		Name: "detach", Usage: "end a task, and leave what still runs cut off", ArgsUsage: "ID",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "release", Usage: "leave it unenforced instead", DisableDefaultText: true},
			stateDirFlag(),
		},
		Before: wantArgs(1, 1),
		Action: func(c *cli.Context) error {
			in, err := ownInstance(c)
			if err != nil {
				return err
			}
			task, err := in.Detach(c.Context, in.taskID(c, c.Args().First()), client.Detachment{Release: c.Bool("release")})
			for i := 0; err == nil && i < len(task.Warnings); i++ {
				fmt.Fprintln(os.Stderr, "seamwall: warning: "+text.Escape(task.Warnings[i]))
			}
			switch {
			case err != nil:
			case task.Policy == "":
				fmt.Printf("task %s has ended, and its ID can serve another\n", task.ID)
			case c.Bool("release"):
				fmt.Printf("task %s has ended; what still runs is no longer enforced\n", task.ID)
			case partsOf(task) == "":
				fmt.Printf("task %s has ended; what still runs is cut off\n", task.ID)
			default:
				fmt.Printf("task %s has ended; what still runs is cut off (attach it again, or: %s detach --release %[1]s)\n", task.ID, describe.Command())
			}
			return answerOf(err)
		},
	}
}

func quarantineCommand() *cli.Command {
	return &cli.Command{
		Name: "quarantine", Usage: "cut a task off and freeze it, to keep it as evidence", ArgsUsage: "ID",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "lift", Usage: "let it run under its policy again", DisableDefaultText: true},
			stateDirFlag(),
		},
		Before: wantArgs(1, 1),
		Action: func(c *cli.Context) error {
			in, err := ownInstance(c)
			if err != nil {
				return err
			}
			change := in.Quarantine
			if c.Bool("lift") {
				change = in.LiftQuarantine
			}
			task, err := change(c.Context, in.taskID(c, c.Args().First()))
			switch {
			case err != nil:
			case task.Policy == "":
				fmt.Printf("task %s is attached to nothing, and that holds from when it is\n", task.ID)
			case c.Bool("lift"):
				fmt.Printf("task %s runs under policy %s\n", task.ID, task.Policy)
			case task.Cgroup == "":
				fmt.Printf("task %s is cut off, but not frozen: it has no cgroup\n", task.ID)
			default:
				fmt.Printf("task %s is cut off and frozen (%s quarantine --lift %[1]s undoes that)\n", task.ID, describe.Command())
			}
			return answerOf(err)
		},
	}
}
