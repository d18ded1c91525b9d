package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// A route is the way to a file. Links are followed here, for the person who
// asked; the daemon follows none.
type route struct {
	through []string // the links to folders on the way
	ending  []string // the links that stand for the file itself
	file    string
}

func (r route) links() []string { return slices.Concat(r.through, r.ending) }

// routeTo returns the links that it met even with an error.
func routeTo(path string) (r route, err error) {
	if !filepath.IsAbs(path) {
		dir, err := unix.Getwd()
		if err != nil {
			return r, fmt.Errorf("find the current folder: %w", err)
		}
		path = dir + "/" + path
	}
	r.file, err = nofollow.Resolve(path, func(link *nofollow.File, last bool) error {
		if slices.Contains(r.links(), link.Path) {
			return nil
		}
		if last {
			r.ending = append(r.ending, link.Path)
		} else {
			r.through = append(r.through, link.Path)
		}
		return nil
	})
	return r, err
}

// A fileCommand asks the daemon about each argument. Its answer is no if any stays marked.
type fileCommand struct {
	*cli.Context
	in     instance
	status int
}

func eachFile(c *cli.Context, refused string, handle func(f *fileCommand, r route, broken error) error) error {
	in, err := runningInstance(c)
	if err != nil {
		return err
	}
	f := &fileCommand{Context: c, in: in}
	for _, arg := range c.Args().Slice() {
		r, err := routeTo(arg)
		switch err = handle(f, r, err); {
		case errors.Is(err, fault.Conflict):
			printError(fmt.Errorf("%s is not %s: %w", text.Escape(arg), refused, err))
			f.status = max(f.status, statusNo)
		case err != nil:
			printError(fmt.Errorf("%s: %w", text.Escape(arg), err))
			f.status = statusNoAnswer
		}
	}
	return exit{f.status, nil}
}

// marked returns the links that a task made.
func (f *fileCommand) marked(links []string) (marked []*client.File, err error) {
	for _, link := range links {
		file, err := f.in.File(f.Context.Context, link)
		if err != nil {
			return nil, err
		}
		if file.Marked {
			marked = append(marked, file)
		}
	}
	return marked, nil
}

// show prints the daemon's answer.
func (f *fileCommand) show(file *client.File, err error) error {
	if err != nil {
		return err
	}
	if file.Marked && file.Role != client.RoleHarmless {
		f.status = max(f.status, statusNo)
	}
	if wantsJSON(f.Context) {
		return printJSON(file)
	}
	printFile(file)
	return nil
}

func writerOf(file *client.File) string {
	if file.Task == nil {
		return "a task"
	}
	return fmt.Sprintf("task %s (policy %q)", file.Task.ID, file.Task.Policy)
}

func printFile(file *client.File) {
	shown := text.Escape(describe.Path(file))
	switch {
	case file.Role == client.RoleFolder:
		printFolder(file)
	case file.Deleted:
		fmt.Printf("%s: %s, as %s made it\n", shown, green.paint("deleted"), writerOf(file))
	case file.Reverted && len(file.Entries) > 0 && file.Problem == "":
		fmt.Printf("%s: %s, without these from %s:\n", shown, green.paint("reverted"), writerOf(file))
		printEntries(file, len(file.Entries))
	case file.Reverted:
		fmt.Printf("%s: %s to the last version in which no task had left anything that runs\n", shown, green.paint("reverted"))
	case file.Approved:
		fmt.Printf("%s: %s as %s left it%s\n", shown, green.paint("approved"), writerOf(file), describe.Aside(cmp.Or(describe.Fault(file), file.Digest)))
	case file.Vouched:
		fmt.Printf("%s: %s as it is now\n", shown, green.paint("approved"))
	case !file.Marked:
		fmt.Printf("%s: not marked; no task is known to have written it\n", shown)
	default:
		printMarked(file)
	}
	if len(file.Remotes) > 0 {
		fmt.Printf("  run --lend now lends your login for %s\n", describe.Remotes(file.Remotes))
	}
	if file.Saved != "" {
		fmt.Printf("  the task's version is kept in %s\n", text.Escape(file.Saved))
	}
}

func printEntries(file *client.File, most int) {
	for _, entry := range file.Entries[:min(len(file.Entries), most)] {
		fmt.Printf("    %s = %s\n", text.Clip(entry.Key, 80), text.Clip(entry.Value, 160))
	}
	if left := len(file.Entries) - most; left > 0 {
		fmt.Printf("    and %d more\n", left)
	}
}
