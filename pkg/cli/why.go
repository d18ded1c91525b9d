package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

func whyCommand() *cli.Command {
	return &cli.Command{
		Name: "why", Usage: "say which task wrote a file, and whether the host may run it", ArgsUsage: "PATH...",
		Flags: []cli.Flag{outputFlag(), stateDirFlag()}, Before: wantArgs(1, -1),
		Action: func(c *cli.Context) error {
			return eachFile(c, "explained", func(f *fileCommand, r route, broken error) error {
				links, err := f.marked(r.links())
				for _, link := range links {
					err = errors.Join(err, f.show(link, nil))
				}
				if err != nil || len(links) > 0 && (broken != nil || isFolder(r.file)) {
					return err
				} else if broken != nil {
					return broken
				}
				return f.show(f.in.File(c.Context, r.file))
			})
		},
	}
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func printMarked(file *client.File) {
	path := describe.Path(file)
	fmt.Printf("%s: written by %s at %s\n", text.Escape(path), writerOf(file), file.Written.Local().Format(time.DateTime))
	outcome := func(use policy.Use) string {
		return map[policy.Mode]string{
			policy.Enforce: red.paint("refused"), policy.Audit: yellow.paint("reported"), policy.Off: "allowed", policy.Scan: yellow.paint("not guarded"),
		}[file.Uses[use]]
	}
	if file.Came != "" {
		fmt.Printf("  %s\n", text.Escape(file.Came))
	}
	if file.Link != "" {
		fmt.Printf("  it is %s\n", describe.Fault(file))
	}
	switch {
	case file.Role == client.RoleHarmless:
		fmt.Println("  it is a config that has gained no command, so its programs may read it")
		return
	case file.Role == client.RoleConfig && file.Problem != "":
		fmt.Printf("  it cannot be judged, as %s\n  on the host, reading it as a config is %s\n", text.Escape(file.Problem), outcome(policy.UseConfig))
	case file.Role == client.RoleConfig:
		fmt.Printf("  on the host, reading it as a config is %s; it has gained:\n", outcome(policy.UseConfig))
		printEntries(file, 20)
		fmt.Printf("  to take those out: %s revert %s\n", describe.Command(), text.ShellWord(path))
	case file.Role == client.RoleStartup:
		fmt.Printf("  on the host, loading it as a startup file is %s\n", outcome(policy.UseStartup))
	case file.Uses[policy.UseExec] == policy.Scan:
		fmt.Printf("  on the host, running it is %s\n", outcome(policy.UseExec))
	default:
		fmt.Printf("  on the host, executing it is %s, loading it as a library is %s, and running it as a script is %s\n",
			outcome(policy.UseExec), outcome(policy.UseLibrary), outcome(policy.UseScript))
	}
	if file.EntryFile {
		fmt.Printf("  when an editor, a timer or a service starts its tool, which then has no terminal, running it is %s\n", outcome(policy.UseStartup))
	}
	fmt.Printf("  once you have read it: %s\n", approval(file))
}

// approval returns the command that approves a file as it was shown.
func approval(file *client.File) string {
	command := describe.Command() + " approve "
	if file.Digest != "" {
		command += "--digest " + file.Digest + " "
	}
	return command + text.ShellWord(describe.Path(file))
}
