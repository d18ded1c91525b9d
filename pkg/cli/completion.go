package cli

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

// completeCommand is what the shells call. The library's way is a last flag, which `run` would pass on and run.
const completeCommand = "__complete"

//go:embed completion
var completions embed.FS

var shells = []string{"bash", "fish", "zsh"}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print the completion script for a shell", ArgsUsage: "bash|fish|zsh", Before: wantArgs(1, 1),
		Action: func(c *cli.Context) error {
			script, err := completions.ReadFile("completion/seamwall." + c.Args().First())
			if err != nil {
				return cmp.Or(checkWord("shell", c.Args().First(), shells), usagef("name a shell"))
			}
			_, err = os.Stdout.Write(script)
			return err
		},
	}
}

// complete prints what the last word may become. If that is nothing, the shell offers files.
func complete(app *cli.App, words []string) {
	typed, command := words[len(words)-1], &cli.Command{Flags: app.Flags, Subcommands: app.Commands}
	var valueOf string
	for _, word := range words[:len(words)-1] {
		next := slices.IndexFunc(command.Subcommands, func(c *cli.Command) bool { return c.HasName(word) })
		switch flag := strings.TrimLeft(word, "-"); {
		case word == "=": // bash splits --flag=value
		case valueOf != "":
			valueOf = ""
		case word == "--", command.Name == "run" && word == flag:
			return
		case word != flag && takesValue(flagNamed(command.Flags, flag)):
			valueOf = flag
		case next >= 0:
			command = command.Subcommands[next]
		}
	}
	for _, choice := range choices(command, valueOf, typed) {
		if strings.HasPrefix(choice, typed) || typed == "=" {
			fmt.Println(choice)
		}
	}
}

func choices(command *cli.Command, valueOf, typed string) (words []string) {
	switch {
	case valueOf == "task", valueOf == "" && !strings.HasPrefix(typed, "-") && command.ArgsUsage == "ID":
		return taskNames()
	case valueOf == "reason" && command.Name == "events":
		return stringsOf(event.Reasons())
	case valueOf != "":
		return map[string][]string{
			"output": {"text", "json"}, "o": {"text", "json"}, "mode": {"enforce", "audit"}, "only": {client.FeatureEgress, client.FeatureHandoff},
			"kind": stringsOf(event.Kinds()), "except": stringsOf(event.Kinds()), "verdict": stringsOf(event.Verdicts()),
			"agent": {"claude", "codex", "copilot", "gemini", "opencode"}, "isolation": {"bubblewrap", "none"},
		}[valueOf]
	case strings.HasPrefix(typed, "-"):
		for _, flag := range command.VisibleFlags() {
			words = append(words, "--"+flag.Names()[0])
		}
		return append(words, "--help")
	case command.Name == "completion":
		return shells
	}
	for _, sub := range command.VisibleCommands() {
		words = append(words, sub.Name)
	}
	return words
}

// taskNames lists those that the caller may see. Their syntax makes them safe in a shell.
func taskNames() (names []string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if daemon, err := client.New(os.Getenv(layout.StateDirVariable)); err == nil {
		tasks, _ := daemon.Tasks(ctx) // none, then
		for _, t := range tasks {
			names = append(names, t.ID)
		}
	}
	return names
}
