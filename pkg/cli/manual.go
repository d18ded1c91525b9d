package cli

import (
	_ "embed"
	"fmt"
	"os"
	"strings"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/internal/version"
)

// manualFrame is the page in Markdown, with a place for the version and one for the commands.
//
//go:embed manual.md
var manualFrame string

func manualCommand() *cli.Command {
	return &cli.Command{
		Name: "manual", Usage: "print the man page, for man -l -", Before: wantArgs(0, 0),
		Action: func(c *cli.Context) error {
			var commands strings.Builder
			describeCommands(&commands, "seamwall", c.App.VisibleCommands())
			_, err := os.Stdout.Write(md2man.Render(fmt.Appendf(nil, manualFrame, version.String(), &commands)))
			return err
		},
	}
}

var plainText = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "`", "")

func describeCommands(page *strings.Builder, parent string, commands []*cli.Command) {
	for _, command := range commands {
		name := parent + " " + command.Name
		if command.Name == "help" {
			continue
		} else if len(command.Subcommands) > 0 {
			describeCommands(page, name, command.Subcommands)
			continue
		}
		fmt.Fprintf(page, "## %s\n\n", plainText.Replace(strings.TrimSpace(name+" "+command.ArgsUsage)))
		fmt.Fprintf(page, "%s\n\n", plainText.Replace(strings.TrimSpace(strings.ToUpper(command.Usage[:1])+command.Usage[1:]+". "+command.Description)))
		for _, flag := range command.VisibleFlags() {
			if names, usage, _ := strings.Cut(flag.String(), "\t"); flag.Names()[0] != "state-dir" {
				names, _, _ = strings.Cut(names, " [ ") // the library shows a flag that repeats twice
				fmt.Fprintf(page, "**%s**\n: %s\n\n", plainText.Replace(names), plainText.Replace(usage))
			}
		}
	}
}
