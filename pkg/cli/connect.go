package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/layout"
	"github.com/seamwall/seamwall/pkg/internal/source/run"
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

// ensureDaemon starts the daemon in the background if none answers.
func (in instance) ensureDaemon(c *cli.Context) error {
	var daemon *exec.Cmd
	var exited chan error
	retry := time.After(0)
	for giveUp := time.After(2 * time.Minute); ; {
		status, err := in.Status(c.Context)
		if err == nil && daemon != nil && status.PID == daemon.Process.Pid {
			fmt.Fprintf(os.Stderr, "seamwall: started the daemon as process %d (seamwall reset stops it)\n", status.PID)
		}
		if !errors.Is(err, client.ErrNoDaemon) {
			return err
		}
		select {
		case <-retry:
			if daemon, exited, err = in.startDaemon(); err != nil {
				return fmt.Errorf("start the daemon: %w", err)
			}
		case err := <-exited:
			if daemon.ProcessState.ExitCode() != statusNo {
				return err
			}
			retry = time.After(time.Second) // another has the lock, and is starting or stopping
		case <-giveUp:
			return fmt.Errorf("the daemon does not answer (see %s)", in.layout.DaemonLog())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// startDaemon returns the process, and a channel that says why it has exited.
func (in instance) startDaemon() (*exec.Cmd, chan error, error) {
	self, err := os.Executable()
	if err := errors.Join(err, in.layout.Make(), run.KeepDescriptors()); err != nil {
		return nil, nil, err
	}
	log, err := os.OpenFile(in.layout.DaemonLog(), os.O_RDWR|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, nil, err
	}
	logStart, _ := log.Seek(0, io.SeekEnd)
	daemon := exec.Command(self, "daemon", "--state-dir="+in.dir)
	daemon.Dir, daemon.Env, daemon.Stdout, daemon.Stderr = "/", []string{}, log, log
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := daemon.Start(); err != nil {
		return nil, nil, errors.Join(err, log.Close())
	}
	exited := make(chan error, 1)
	go func() {
		defer log.Close()
		_ = daemon.Wait() // its log says more
		said, _ := io.ReadAll(io.NewSectionReader(log, logStart, 1<<24))
		if _, why, found := strings.Cut("\n"+string(said), "\nseamwall: "); found {
			exited <- errors.New("the daemon cannot start: " + strings.TrimSpace(why))
		} else {
			exited <- fmt.Errorf("the daemon stopped as it started (see %s)", in.layout.DaemonLog())
		}
	}()
	return daemon, exited, nil
}
