package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

func allowCommand() *cli.Command {
	return &cli.Command{
		Name: "allow", Usage: "let a running task reach one more destination, or use one of the host's sockets", ArgsUsage: "DEST...",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "task", Usage: "the task's `ID`"},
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
	if c.String("task") == "" {
		return usagef("allow needs --task (seamwall tasks lists them)")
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
	for _, to := range all {
		if _, err := in.Allow(c.Context, in.taskID(c, c.String("task")), client.Grant{To: to, For: length}); err != nil {
			return answerOf(err)
		}
		until := "until it ends"
		if length > 0 {
			until = "for " + length.String()
		}
		fmt.Printf("task %s may reach %s %s\n", c.String("task"), text.Escape(to), until)
	}
	return nil
}
