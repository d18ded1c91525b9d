package cli

import (
	"context"
	"os"
	"os/signal"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/source/kubernetes"
	"github.com/seamwall/seamwall/pkg/internal/source/kubernetes/api"
)

// chartCommand has what the Helm chart's containers run. Pods outlast releases, so these are never renamed.
func chartCommand() *cli.Command {
	untilStopped := func(do func(context.Context, cli.Args) error) cli.ActionFunc {
		return func(c *cli.Context) error {
			ctx, stop := signal.NotifyContext(c.Context, unix.SIGINT, unix.SIGTERM)
			defer stop()
			return do(ctx, c.Args())
		}
	}
	return &cli.Command{
		Name: "chart", Usage: "the parts of the Helm chart", Hidden: true, Action: noSuchCommand,
		Subcommands: []*cli.Command{{
			Name: "gate", Usage: "wait until the node's daemon has enforced this pod", Before: wantArgs(0, 0),
			Action: untilStopped(func(ctx context.Context, _ cli.Args) error {
				return kubernetes.WaitAtGate(ctx, api.GateFolder, os.Stderr)
			}),
		}, {
			Name: "uninstall", Usage: "have a DaemonSet reset its nodes", ArgsUsage: "NAMESPACE NAME", Before: wantArgs(2, 2),
			Action: untilStopped(func(ctx context.Context, args cli.Args) error {
				return kubernetes.Uninstall(ctx, args.Get(0), args.Get(1), []string{"chart", "idle"}, os.Stdout)
			}),
		}, {
			Name: "idle", Usage: "do nothing until stopped", Before: wantArgs(0, 0),
			Action: untilStopped(func(ctx context.Context, _ cli.Args) error { <-ctx.Done(); return nil }),
		}},
	}
}
