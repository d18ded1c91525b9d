// Package run runs one command as a task.
package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/layout"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// The statuses that are not the command's own, as timeout(1) and shells have them.
const (
	statusExpired   = 124
	StatusFailed    = 125
	statusCannotRun = 126
	statusNotFound  = 127
)

// Options describe a run.
type Options struct {
	Layout  layout.Layout
	Command []string
	Quiet   bool

	Unsandboxed bool
	Workspace   string
	Writable    []string
	Readable    []string
	Env         []string
}

// A Plan is a run that has been checked, and has changed nothing yet.
type Plan struct {
	wrapper []string
	launch  launch
	notes   []string
	quiet   bool
}

// Prepare checks all that it can without the daemon.
func Prepare(opts Options) (*Plan, error) {
	if err := KeepDescriptors(); err != nil {
		return nil, err
	}
	user, err := caller()
	if err != nil {
		return nil, err
	}
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("find the current folder: %w", err)
	}
	p := &Plan{quiet: opts.Quiet}
	if opts.Unsandboxed && user.UID == 0 {
		p.notes = append(p.notes, "without a sandbox, a command that runs as root can leave its task (call this through sudo from your own account)")
	}
	if !opts.Unsandboxed {
		s, err := newSandbox(&opts, user, dir)
		if err != nil {
			return nil, err
		}
		if p.wrapper, err = s.command(); err != nil {
			return nil, err
		}
		if dir = s.dir; len(s.workspace) == 0 {
			p.notes = append(p.notes, "there is no workspace, since / is never writable (give one with --workspace)")
		}
	}
	p.launch = launch{Command: toBytes(opts.Command), Env: toBytes(environment(user, !opts.Unsandboxed, opts.Env)), Dir: []byte(dir), User: user}
	return p, nil
}

// Run starts the task, runs the command in it and returns the status to exit with.
func (p *Plan) Run(ctx context.Context, c *client.Client, spec client.TaskSpec) (int, error) {
	signals := make(chan os.Signal, 8)
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH, unix.SIGPIPE} {
		if !signal.Ignored(sig) { // as under nohup; then the command ignores it too
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)

	task, err := c.StartTask(ctx, spec)
	if err != nil {
		return StatusFailed, err
	}
	report := newReporter(os.Stderr)
	for _, warning := range append(p.notes, task.Warnings...) {
		report.sayf("warning: %s", text.Escape(warning))
	}
	if p.quiet {
		report.out = io.Discard
	}
	files, err := openStdio(p.launch.User.UID)
	if err != nil {
		return StatusFailed, fmt.Errorf("open a terminal: %w", err)
	}
	report.lineEnd, p.launch.Terminal = files.lineEnd(), files.terminal

	following, stopFollowing := context.WithCancel(ctx)
	defer stopFollowing()
	followed := make(chan struct{})
	go func() {
		defer close(followed)
		report.follow(following, c, task)
	}()

	files.connect()
	status := StatusFailed
	command, err := start(p.wrapper, task.Cgroup, files, p.launch)
	if err == nil {
		status = wait(command, expiryOf(following, c, *task), files, signals)
	}

	ended, endErr := c.EndTask(ctx, task.ID)
	if refusal := (*client.Error)(nil); errors.As(endErr, &refusal) && refusal.Status == http.StatusNotFound {
		ended, endErr = task, nil // the daemon ended it first
	}
	if endErr == nil && (ended == task || ended.Seq > task.Seq) {
		select {
		case <-followed:
		case <-time.After(5 * time.Second): // its last event did not reach the log
		}
	} else if endErr != nil {
		endErr = errors.Join(endErr, cgroup.Destroy(task.Cgroup))
	}
	stopFollowing()
	<-followed
	files.close()
	if err != nil {
		return StatusFailed, err
	}
	if report.expired && status == 128+int(unix.SIGKILL) {
		status = statusExpired
	}
	if report.lineEnd = "\n"; endErr != nil {
		report.sayf("task %s ended with status %d; its events wait for the daemon (%v)", task.ID, status, endErr)
	} else {
		report.summarize(ended, status)
	}
	return status, nil
}

// expiryOf is closed at the task's TTL. The daemon keeps that too, but may be down.
func expiryOf(ctx context.Context, c *client.Client, task client.Task) <-chan struct{} {
	expired := make(chan struct{})
	go func() {
		for !task.Expires.IsZero() && task.Egress != policy.Audit {
			if !time.Now().Before(task.Expires) {
				close(expired)
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Until(task.Expires)):
			}
			// A new policy may have moved it.
			asking, cancel := context.WithTimeout(ctx, 2*time.Second)
			tasks, _ := c.Tasks(asking)
			cancel()
			if i := slices.IndexFunc(tasks, func(t client.Task) bool { return t.ID == task.ID }); i >= 0 {
				task = tasks[i]
			}
		}
	}()
	return expired
}

// wait passes on signals until the command exits or expires.
func wait(command *process, expiry <-chan struct{}, files *stdio, signals <-chan os.Signal) int {
	for {
		select {
		case status := <-command.exited:
			return status
		case <-expiry:
			_, _ = command.command.Kill(), command.outer.Kill()
			<-command.exited
			return statusExpired
		case sig := <-signals:
			switch sig {
			case unix.SIGWINCH:
				files.resize()
			case unix.SIGPIPE: // ours, from a closed standard error
			default:
				command.signal(sig)
			}
		}
	}
}
