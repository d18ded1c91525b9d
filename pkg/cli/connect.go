package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

var engineID = regexp.MustCompile(`^[0-9a-f]{64}$`)

// taskID also takes a container's whole ID, as its engine prints it, for the task that is named by the start of that.
func (in instance) taskID(c *cli.Context, typed string) string {
	if !engineID.MatchString(typed) {
		return typed
	}
	tasks, _ := in.AllTasks(c.Context) // the call that follows says what is wrong
	for _, t := range tasks {
		if t.Labels["container"] == typed {
			return t.ID
		}
	}
	return typed
}

func stateDirFlag() cli.Flag {
	return &cli.StringFlag{Name: "state-dir", Usage: "use a separate instance that keeps everything in `DIR` [$" + layout.StateDirVariable + "]"}
}

// stateDir takes the flag from before or after the command's name.
func stateDir(c *cli.Context) string {
	for _, level := range c.Lineage() {
		if dir := level.String("state-dir"); dir != "" {
			return dir
		}
	}
	return os.Getenv(layout.StateDirVariable)
}

func needRoot(c *cli.Context) error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("%s needs root (run it with sudo)", c.Command.Name)
	}
	return nil
}

// An instance is the daemon that a command is about, running or not.
type instance struct {
	*client.Client
	layout layout.Layout
	dir    string
}

func instanceOf(c *cli.Context) (in instance, err error) {
	if in.layout, err = layout.New(stateDir(c)); err != nil {
		return in, err
	}
	if stateDir(c) != "" {
		in.dir = in.layout.State
	}
	if in.Client, err = client.New(in.dir); err != nil || os.Geteuid() == 0 {
		return in, err
	}
	switch _, err = in.Status(c.Context); {
	case errors.Is(err, client.ErrNoDaemon):
		err = fmt.Errorf("%s needs root while no daemon is running (run it with sudo)", c.Command.Name)
	case errors.Is(err, os.ErrPermission):
		err = fmt.Errorf("%s needs root (run it with sudo, or join the daemon's group, which is %s by default)", c.Command.Name, defaultGroup)
	}
	return in, err
}

// ownInstance is instanceOf for a command that only root may run.
func ownInstance(c *cli.Context) (instance, error) {
	if err := needRoot(c); err != nil {
		return instance{}, err
	}
	return instanceOf(c)
}

// runningInstance is instanceOf with a daemon that answers.
func runningInstance(c *cli.Context) (instance, error) {
	in, err := instanceOf(c)
	if err == nil {
		err = in.ensureDaemon(c)
	}
	return in, err
}
