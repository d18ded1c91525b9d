package cli

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/source/run"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

func allowCommand() *cli.Command {
	return &cli.Command{
		Name: "allow", Usage: "let a running task reach one more destination, or use one of the host's sockets", ArgsUsage: "DEST...",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "task", Usage: "the task's `ID`", DefaultText: "the one that has asked"},
			&cli.BoolFlag{Name: "save", Usage: "also keep it for the later runs in the task's project", DisableDefaultText: true},
			&cli.StringFlag{Name: "for", Usage: "only for `DURATION`", DefaultText: "the rest of the task"},
			stateDirFlag(),
		},
		Before: wantArgs(1, -1), Action: allow,
	}
}

func durationFlag(c *cli.Context, name string) (d policy.Duration, err error) {
	if c.IsSet(name) {
		if d, err = policy.ParseDuration(c.String(name)); err != nil {
			err = usagef("--%s: %v", name, err)
		}
	}
	return d, err
}

// answerOf turns the daemon's refusal into the exit status that it stands for.
func answerOf(err error) error {
	switch fault.KindOf(err) {
	case "", fault.Timeout:
		return err
	case fault.Invalid:
		return exit{statusUsage, err}
	}
	return exit{statusNo, err}
}

func allow(c *cli.Context) error {
	length, err := durationFlag(c, "for")
	if err != nil {
		return err
	}
	rules, all, err := parseAllowed(c.Args().Slice())
	if err != nil {
		return exit{statusUsage, err}
	}
	if c.Bool("save") && length > 0 {
		return usagef("--save keeps a rule for good, so it does not go with --for")
	}
	for _, rule := range rules {
		for _, to := range rule.To {
			if to.Ports == (policy.PortRange{}) { // so that the answer says so
				to.Ports = policy.PortRange{First: 443, Last: 443}
			}
			all = append(all, to.String())
		}
	}
	in, err := instanceOf(c)
	if err != nil {
		return err
	}
	id, err := in.askingTask(c)
	if err != nil {
		return err
	}
	for _, to := range all {
		task, err := in.Allow(c.Context, id, client.Grant{To: to, For: length})
		if err != nil {
			return answerOf(err)
		}
		until := "until it ends"
		if length > 0 {
			until = "for " + length.String()
		}
		fmt.Printf("task %s may reach %s %s\n", cmp.Or(c.String("task"), id), text.Escape(to), until)
		if c.Bool("save") {
			file, err := run.Save(task, to)
			if err != nil {
				return exit{statusNo, fmt.Errorf("it is not saved: %w", err)}
			}
			fmt.Printf("so may later runs in %s (it is in %s)\n", text.Escape(task.Project), text.Escape(file))
		}
	}
	return nil
}
