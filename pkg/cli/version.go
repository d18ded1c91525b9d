package cli

import (
	"fmt"
	"runtime"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/internal/version"
)

func versionCommand() *cli.Command {
	return &cli.Command{Name: "version", Usage: "print the version", Flags: []cli.Flag{outputFlag()}, Before: wantArgs(0, 0), Action: printVersion}
}

func printVersion(c *cli.Context) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if wantsJSON(c) {
		return printJSON(map[string]string{"version": version.String(), "go": runtime.Version(), "platform": platform})
	}
	_, err := fmt.Printf("seamwall %s (%s, %s)\n", version.String(), runtime.Version(), platform)
	return err
}
