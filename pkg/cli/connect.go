package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/layout"
)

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
	if err := needRoot(c); err != nil {
		return in, err
	}
	if in.layout, err = layout.New(stateDir(c)); err != nil {
		return in, err
	}
	if stateDir(c) != "" {
		in.dir = in.layout.State
	}
	in.Client, err = client.New(in.dir)
	return in, err
}

// ensureDaemon starts the daemon in the background if none answers.
func (in instance) ensureDaemon(c *cli.Context) error {
	if _, err := in.Status(c.Context); !errors.Is(err, client.ErrNoDaemon) {
		return err
	}
	if err := in.layout.Make(); err != nil {
		return err
	}
	log, err := os.OpenFile(in.layout.DaemonLog(), os.O_RDWR|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	logStart, _ := log.Seek(0, io.SeekEnd)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	daemon := exec.Command(self, "daemon", "--state-dir="+in.dir)
	daemon.Dir, daemon.Env, daemon.Stdout, daemon.Stderr = "/", []string{}, log, log
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := daemon.Start(); err != nil {
		return fmt.Errorf("start the daemon: %w", err)
	}
	failed := make(chan struct{})
	go func() {
		// It says no if another has just started, which will do as well.
		if daemon.Wait() == nil || daemon.ProcessState.ExitCode() != statusNo {
			close(failed)
		}
	}()

	for giveUp := time.After(2 * time.Minute); ; {
		select {
		case <-failed:
			said, _ := io.ReadAll(io.NewSectionReader(log, logStart, 1<<24))
			if _, why, found := strings.Cut("\n"+string(said), "\nseamwall: "); found {
				return errors.New("the daemon cannot start: " + strings.TrimSpace(why))
			}
			return fmt.Errorf("the daemon stopped as it started (see %s)", in.layout.DaemonLog())
		case <-giveUp:
			return fmt.Errorf("the daemon does not answer (see %s)", in.layout.DaemonLog())
		case <-time.After(20 * time.Millisecond):
		}
		if status, err := in.Status(c.Context); err == nil {
			if status.PID == daemon.Process.Pid {
				fmt.Fprintf(os.Stderr, "seamwall: started the daemon as process %d (seamwall reset stops it)\n", status.PID)
			}
			return nil
		}
	}
}
