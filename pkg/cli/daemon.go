package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/daemon"
	"github.com/seamwall/seamwall/pkg/internal/egress"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

func daemonCommand() *cli.Command {
	return &cli.Command{
		Name: "daemon", Usage: "run the node agent in the foreground",
		Description: "Stopping it removes nothing: tasks stay enforced and files stay marked.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "policy-dir", Usage: "serve the policies in `DIR` by name, and apply changes to running tasks"},
			&cli.DurationFlag{Name: "dns-grace", Value: egress.DefaultGrace, Usage: "how long past its TTL a learned address stays usable"},
			stateDirFlag(),
		},
		Before: wantArgs(0, 0),
		Action: func(c *cli.Context) error {
			if grace := c.Duration("dns-grace"); grace < time.Second || grace > 24*time.Hour {
				return usagef("--dns-grace %s is not between 1s and 24h", grace)
			}
			in, err := instanceOf(c)
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(c.Context, unix.SIGINT, unix.SIGTERM)
			defer stop()
			err = daemon.Run(ctx, daemon.Options{Layout: in.layout, PolicyDir: c.String("policy-dir"), DNSGrace: c.Duration("dns-grace")})
			if errors.As(err, new(*daemon.RunningError)) {
				return exit{statusNo, err}
			}
			return err
		},
	}
}

func resetCommand() *cli.Command {
	return &cli.Command{
		Name: "reset", Usage: "stop the daemon and remove all that it put in the kernel",
		Description: "Running tasks are killed, and files are no longer marked. The store and the log stay.",
		Flags:       []cli.Flag{stateDirFlag()}, Before: wantArgs(0, 0),
		Action: func(c *cli.Context) error {
			in, err := instanceOf(c)
			if err != nil {
				return err
			}
			killed, err := daemon.Reset(in.layout)
			if err == nil {
				fmt.Fprintf(os.Stderr, "seamwall: killed %s; nothing is left in the kernel, and no file is marked\n", text.Count(killed, "task"))
			}
			return err
		},
	}
}
