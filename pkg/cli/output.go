package cli

import (
	"encoding/json"
	"os"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

func outputFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "output", Aliases: []string{"o"}, Value: "text", Usage: "`FORMAT`: text, or json for one object a line",
		Action: func(_ *cli.Context, format string) error {
			if format != "text" && format != "json" {
				return usagef("unknown output format %q (valid: text, json)", format)
			}
			return nil
		},
	}
}

func wantsJSON(c *cli.Context) bool { return c.String("output") == "json" }

func printJSON(value any) error { return json.NewEncoder(os.Stdout).Encode(value) }

// jsonOf is for values that cannot fail to encode.
func jsonOf(value any) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}

type colour string

const (
	plain  colour = ""
	red    colour = "\x1b[31m"
	green  colour = "\x1b[32m"
	yellow colour = "\x1b[33m"
)

var useColour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && term.IsTerminal(1)

func (c colour) paint(s string) string {
	if c == plain || !useColour {
		return s
	}
	return string(c) + s + "\x1b[0m"
}
