package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run"
	"github.com/seamwall/seamwall/pkg/internal/source/run/home"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

func homesCommand() *cli.Command {
	return &cli.Command{
		Name: "homes", Usage: "list the private homes of your projects' tasks, with their sizes",
		Flags: []cli.Flag{outputFlag()},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return noSuchCommand(c)
			}
			return withHomes(func(homes []home.Listing) error { return listHomes(c, homes) })
		},
		Subcommands: []*cli.Command{{
			Name: "remove", Usage: "delete homes, with their caches and their agents' conversations", ArgsUsage: "[PROJECT...]",
			Flags: []cli.Flag{
				&cli.BoolFlag{Name: "gone", Usage: "those whose projects are gone", DisableDefaultText: true},
				&cli.BoolFlag{Name: "all", Usage: "every one", DisableDefaultText: true},
			},
			Action: func(c *cli.Context) error {
				if c.Args().Present() == (c.Bool("gone") || c.Bool("all")) {
					return usagef("give either the projects' folders, or --gone, or --all")
				}
				return withHomes(func(homes []home.Listing) error { return removeHomes(c, homes) })
			},
		}},
	}
}

func withHomes(use func([]home.Listing) error) error {
	return run.AsCaller(func(realHome string) error {
		homes, err := home.List(realHome)
		if err != nil {
			return err
		}
		return use(homes)
	})
}

func listHomes(c *cli.Context, homes []home.Listing) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if !wantsJSON(c) {
		fmt.Fprintln(table, "PROJECT\tSIZE\tLAST RUN\tHOME")
	}
	for _, h := range homes {
		err, used := h.Measure(), h.Used.Local().Format(time.DateTime)
		if h.InUse {
			used = "running"
		} else if h.Gone {
			used += " (the project is gone)"
		}
		if wantsJSON(c) {
			err = errors.Join(err, printJSON(h))
		} else {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", text.Escape(h.Project), text.Bytes(h.Bytes), used, text.Escape(h.Path))
		}
		if err != nil {
			return err
		}
	}
	return table.Flush()
}

func removeHomes(c *cli.Context, homes []home.Listing) (failed error) {
	chosen := slices.DeleteFunc(slices.Clone(homes), func(h home.Listing) bool { return !c.Bool("all") && (!c.Bool("gone") || !h.Gone) })
	for _, given := range c.Args().Slice() {
		path, err := filepath.Abs(given)
		if err != nil {
			return err
		}
		project := run.ProjectOf(path)
		at := slices.IndexFunc(homes, func(h home.Listing) bool {
			return h.Project == path || h.Project == project || nofollow.Within(path, filepath.Dir(h.Path))
		})
		if at < 0 {
			return exit{statusNo, fmt.Errorf("%s has no home (seamwall homes lists them)", given)}
		} else if !slices.Contains(chosen, homes[at]) {
			chosen = append(chosen, homes[at])
		}
	}
	for _, h := range chosen {
		if err := h.Remove(); err != nil {
			failed = errors.Join(failed, fmt.Errorf("the home of %s stays: %w", h.Project, err))
		} else {
			fmt.Println("removed the home of", text.Escape(h.Project))
		}
	}
	if failed != nil {
		return exit{statusNo, failed}
	}
	return nil
}
