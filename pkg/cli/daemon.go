package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/daemon"
	"github.com/seamwall/seamwall/pkg/internal/egress"
	"github.com/seamwall/seamwall/pkg/internal/handoff"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// What a daemon uses if it exists and no flag says otherwise, so that one which run starts does too.
const (
	defaultGroup     = "seamwall"
	defaultPolicyDir = "/etc/seamwall/policies"
	defaultCatalogue = "/etc/seamwall/catalogue"
)

func daemonOptions(c *cli.Context) (opts daemon.Options, err error) {
	opts = daemon.Options{PolicyDir: c.String("policy-dir"), DNSGrace: c.Duration("dns-grace"), Catalogue: c.String("catalogue"), MarkQuota: uint32(c.Uint("mark-quota"))}
	if opts.DNSGrace < time.Second || opts.DNSGrace > 24*time.Hour {
		return opts, usagef("--dns-grace %s is not between 1s and 24h", opts.DNSGrace)
	}
	if quota := c.Uint("mark-quota"); quota < 100 || quota > 1<<24 {
		return opts, usagef("--mark-quota %d is not between 100 and 16777216", quota)
	}
	if _, err := os.Stat(opts.Catalogue); !c.IsSet("catalogue") && err != nil {
		opts.Catalogue = ""
	}
	if _, err := os.Stat(opts.PolicyDir); !c.IsSet("policy-dir") && err != nil {
		opts.PolicyDir = ""
	}
	name := c.String("group")
	if _, err := strconv.ParseUint(name, 10, 31); err == nil {
		opts.Group = &user.Group{Gid: name}
	} else if opts.Group, err = user.LookupGroup(name); err != nil && name != "" && c.IsSet("group") {
		return opts, usagef("--group: %v (make it with groupadd, or give its number)", err)
	}
	return opts, nil
}

func daemonCommand() *cli.Command {
	return &cli.Command{
		Name: "daemon", Usage: "run the node agent in the foreground",
		Description: "Stopping it removes nothing: tasks stay enforced and files stay marked.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "policy-dir", Value: defaultPolicyDir, Usage: "serve the policies in `DIR` by name, and apply changes to running tasks"},
			&cli.DurationFlag{Name: "dns-grace", Value: egress.DefaultGrace, Usage: "how long past its TTL a learned address stays usable"},
			&cli.StringFlag{Name: "group", Value: defaultGroup, Usage: "let the members of `GROUP` use the API for their own tasks and files"},
			&cli.StringFlag{Name: "catalogue", Value: defaultCatalogue, Usage: "add the YAML files in `DIR` to the catalogue of files that run"},
			&cli.UintFlag{Name: "mark-quota", Value: handoff.DefaultQuota, Usage: "refuse a task's writes past `N` marked files"},
			stateDirFlag(),
		},
		Before: wantArgs(0, 0),
		Action: func(c *cli.Context) error {
			opts, err := daemonOptions(c)
			if err != nil {
				return err
			}
			in, err := ownInstance(c)
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(c.Context, unix.SIGINT, unix.SIGTERM)
			defer stop()
			opts.Layout = in.layout
			err = daemon.Run(ctx, opts)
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
		Description: "Tasks that run started are killed, and attached ones released. The store and the log stay, so the next daemon marks the same files again.",
		Flags:       []cli.Flag{stateDirFlag()}, Before: wantArgs(0, 0),
		Action: func(c *cli.Context) error {
			in, err := ownInstance(c)
			if err != nil {
				return err
			}
			tasks, err := daemon.Reset(in.layout)
			done := "killed " + text.Count(tasks.Killed, "task")
			if tasks.Released > 0 {
				done += fmt.Sprintf(", and left %s unenforced", text.Count(tasks.Released, "attached task"))
			}
			if err == nil {
				fmt.Fprintf(os.Stderr, "seamwall: %s; nothing is left in the kernel, and no file is marked until a daemon starts\n", done)
			}
			return err
		},
	}
}
