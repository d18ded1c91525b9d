package cli

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/describe"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

func whyCommand() *cli.Command {
	return &cli.Command{
		Name: "why", Usage: "say which task wrote a file, and whether the host may run it", ArgsUsage: "PATH...",
		Flags: []cli.Flag{outputFlag(), stateDirFlag()}, Before: wantArgs(1, -1),
		Action: func(c *cli.Context) error {
			return eachFile(c, func(in instance, path string) (*client.File, error) { return in.File(c.Context, path) })
		},
	}
}

func approveCommand() *cli.Command {
	return &cli.Command{
		Name: "approve", Usage: "let the host run a file as it is now", ArgsUsage: "PATH...",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "digest", Usage: "only if its content has this SHA-256 `DIGEST`, as seamwall why printed it"},
			outputFlag(), stateDirFlag(),
		},
		Before: wantArgs(1, -1),
		Action: func(c *cli.Context) error {
			if c.IsSet("digest") && (c.NArg() > 1 || c.String("digest") == "") {
				return usagef("--digest takes a digest, and goes with one file")
			}
			return eachFile(c, func(in instance, path string) (*client.File, error) {
				return in.Approve(c.Context, path, c.String("digest"))
			})
		},
	}
}

// eachFile asks the daemon about each argument. The answer is no if any stays marked.
func eachFile(c *cli.Context, ask func(in instance, path string) (*client.File, error)) error {
	in, err := instanceOf(c)
	if err != nil {
		return err
	}
	if err := in.ensureDaemon(c); err != nil {
		return err
	}
	status := 0
	for _, arg := range c.Args().Slice() {
		var file *client.File
		path, err := realPath(arg)
		if err == nil {
			file, err = ask(in, path)
		}
		var refusal *client.Error
		switch {
		case errors.As(err, &refusal) && refusal.Status == http.StatusNotImplemented:
			return err
		case refusal != nil && refusal.Status == http.StatusConflict:
			printError(fmt.Errorf("%s is not approved: %w", text.Escape(arg), err))
			status = max(status, statusNo)
			continue
		case err != nil:
			printError(fmt.Errorf("%s: %w", text.Escape(arg), err))
			status = statusNoAnswer
			continue
		case file.Marked:
			status = max(status, statusNo)
		}
		if !wantsJSON(c) {
			printFile(path, file)
		} else if err := printJSON(file); err != nil {
			return err
		}
	}
	return exit{status, nil}
}

// realPath follows links here, for the person who asked; the daemon follows none.
func realPath(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	if info.IsDir() {
		return "", errors.New("it is a folder (name each file)")
	}
	if path, err = filepath.EvalSymlinks(path); err != nil || filepath.IsAbs(path) {
		return path, err
	}
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	return filepath.Join(dir, path), err
}

func writerOf(file *client.File) string {
	if file.Task == nil {
		return "a task"
	}
	return fmt.Sprintf("task %s (policy %q)", file.Task.ID, file.Task.Policy)
}

func printFile(path string, file *client.File) {
	shown := text.Escape(path)
	switch {
	case file.Approved:
		fmt.Printf("%s: %s as %s left it%s\n", shown, green.paint("approved"), writerOf(file), describe.Aside(file.Digest))
		return
	case !file.Marked:
		fmt.Printf("%s: not marked; no task is known to have written it\n", shown)
		return
	}
	fmt.Printf("%s: written by %s at %s\n", shown, writerOf(file), file.Written.Local().Format(time.DateTime))
	outcomes := map[policy.Mode]string{policy.Enforce: red.paint("refused"), policy.Audit: yellow.paint("reported"), policy.Off: "allowed"}
	fmt.Printf("  on the host, executing it is %s, and loading it as a library is %s\n", outcomes[file.Uses[policy.UseExec]], outcomes[file.Uses[policy.UseLibrary]])
	approve := "sudo seamwall approve "
	if file.Digest != "" {
		approve += "--digest " + file.Digest + " "
	}
	fmt.Printf("  once you have read it: %s%s\n", approve, text.ShellWord(path))
}
