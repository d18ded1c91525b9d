package cli

import (
	"bytes"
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
	"github.com/seamwall/seamwall/pkg/internal/source/run/inside"
)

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
			if in.isService() {
				if err := startService(c); err != nil {
					return err
				}
			} else if daemon, exited, err = in.startDaemon(); err != nil {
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
	if err := errors.Join(err, in.layout.Make(), inside.KeepDescriptors()); err != nil {
		return nil, nil, err
	}
	output, err := os.OpenFile(in.layout.DaemonLog(), os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer output.Close() // or else it is marked as a task's, when run starts one
	log, err := os.OpenFile(output.Name(), os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, nil, err
	}
	logStart, _ := log.Seek(0, io.SeekEnd)
	daemon := exec.Command(self, "daemon")
	if in.dir != "" {
		daemon.Args = append(daemon.Args, "--state-dir", in.dir)
	}
	daemon.Dir, daemon.Env, daemon.Stderr = "/", []string{}, output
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
		} else if daemon.ProcessState.ExitCode() == statusUsage && bytes.HasPrefix(said, []byte(defaultConfig)) {
			exited <- errors.New("the daemon cannot start: " + strings.TrimSpace(string(said)))
		} else {
			exited <- fmt.Errorf("the daemon stopped as it started (see %s)", in.layout.DaemonLog())
		}
	}()
	return daemon, exited, nil
}

// isService reports whether the daemon is systemd's to start. Started from here, it would have no watchdog.
func (in instance) isService() bool {
	return in.dir == "" && exists("/run/systemd/system") && exec.Command(systemctl, "is-enabled", "--quiet", unit).Run() == nil
}

const systemctl, unit = "/bin/systemctl", "seamwall.service"

func startService(c *cli.Context) error {
	if err := exec.CommandContext(c.Context, systemctl, "start", unit).Run(); err != nil {
		return fmt.Errorf("%s cannot start (see journalctl -u %[1]s)", unit)
	}
	fmt.Fprintf(os.Stderr, "seamwall: started %s\n", unit)
	return nil
}
