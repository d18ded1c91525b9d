// Package run runs one command as a task.
package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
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
	Layout   layout.Layout
	StateDir string // as given for Layout
	Command  []string
	Quiet    bool
	Notify   string
	Agent    *Agent
	SSHAgent string            // its socket
	Secrets  map[string]string // to lend, by their credentials' names

	Unsandboxed bool
	Workspace   string
	Writable    []string
	Readable    []string
	Env         []string
}

// A Plan is a run that has been checked, and has started nothing yet.
type Plan struct {
	opts     Options
	sandbox  *sandbox // nil without one
	writable []string
	launch   launch
	env      []string
	notes    []string
	notify   notifier
	folder   string // see scratch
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
	p := &Plan{opts: opts}
	var env []string
	if opts.Unsandboxed {
		p.writable = slices.DeleteFunc(defaultWorkspace(dir, locate("/", user.Home)), func(path string) bool { return path == "/" })
		if user.UID == 0 {
			p.notes = append(p.notes, "without a sandbox, a command that runs as root can leave its task (call this through sudo from your own account)")
		}
	} else {
		if p.sandbox, err = newSandbox(&opts, user, dir); err != nil {
			return nil, err
		}
		if _, err := p.sandbox.command(); err != nil {
			return nil, err
		}
		if dir = p.sandbox.dir; len(p.sandbox.workspace) == 0 {
			p.notes = append(p.notes, "there is no workspace, since / is never writable (give one with --workspace)")
		}
		p.writable, env = slices.Concat(p.sandbox.workspace, p.sandbox.writable), p.sandbox.addCache()
	}
	if opts.Agent != nil {
		more, err := opts.Agent.prepare(user, p.sandbox)
		if env = append(env, more...); err != nil {
			return nil, err
		}
	}
	if opts.SSHAgent != "" {
		if env = append(env, "SSH_AUTH_SOCK="+opts.SSHAgent); p.sandbox != nil {
			p.sandbox.show(filepath.Join(user.Home, ".ssh/known_hosts"), 0)
		}
	}
	if opts.Notify != "" {
		if p.notify, err = newNotifier(opts.Notify, user); err != nil {
			return nil, err
		}
	}
	p.env = environment(user, !opts.Unsandboxed, append(env, opts.Env...))
	p.launch = launch{Command: toBytes(opts.Command), Dir: []byte(dir), User: user}
	return p, nil
}

// Run starts the task, runs the command in it and returns the status to exit
// with. It takes the task's policy, to show its sockets in the sandbox and hide its secrets.
func (p *Plan) Run(ctx context.Context, c *client.Client, spec client.TaskSpec, rules *policy.Spec) (status int, err error) {
	spec.UID, spec.Home, spec.Writable, spec.Confined = uint32(p.launch.User.UID), locate("/", p.launch.User.Home), p.writable, p.sandbox != nil
	task, err := p.startTask(ctx, c, spec, rules)
	defer os.RemoveAll(p.folder)
	if err != nil {
		return StatusFailed, err
	}
	var wrapper []string
	if p.sandbox != nil {
		if wrapper, err = p.sandbox.command(); err != nil {
			return StatusFailed, err
		}
	}
	p.launch.Env = toBytes(p.env)
	signals := make(chan os.Signal, 16)
	notify(signals, append(forwarded, unix.SIGWINCH, unix.SIGPIPE, unix.SIGTSTP, unix.SIGCONT)...)
	defer signal.Stop(signals)

	report := newReporter(os.Stderr, p.notify)
	if task.Paused != (client.Paused{}) {
		task.Warnings = append(task.Warnings, describe.Pause(task.Paused))
	}
	for _, warning := range append(p.notes, task.Warnings...) {
		report.sayf("warning: %s", text.Escape(warning))
	}
	if p.opts.Quiet {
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
	status = StatusFailed
	command, err := start(wrapper, p.opts.StateDir, task, files, p.launch)
	if err == nil {
		status = wait(command, expiryOf(following, c, *task), files, signals)
	}

	ended, endErr := c.EndTask(ctx, task.ID)
	quarantined := errors.Is(endErr, fault.Conflict)
	if errors.Is(endErr, fault.NotFound) {
		ended, endErr = task, nil // the daemon ended it first
	}
	if endErr == nil && (ended == task || ended.Seq > task.Seq) {
		select {
		case <-followed:
		case <-time.After(5 * time.Second): // its last event did not reach the log
		}
	} else if endErr != nil && os.Geteuid() == 0 && !quarantined {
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
		if ended.Marked > 0 && !p.opts.Quiet {
			review, _ := c.Review(ctx, client.ReviewQuery{Task: task.ID, Urgent: true}) // without it, there is still the count
			report.summarizeFiles(ended, review)
		}
	}
	return status, nil
}

// startTask readies the sandbox and the variables for the task's gateway too.
func (p *Plan) startTask(ctx context.Context, c *client.Client, spec client.TaskSpec, rules *policy.Spec) (task *client.Task, err error) {
	switch {
	case p.sandbox != nil:
		for _, socket := range rules.Sockets.Allow {
			p.sandbox.show(socket, os.ModeSocket)
		}
		for _, c := range rules.Credentials {
			if !c.IsLent() {
				p.sandbox.secrets = append(p.sandbox.secrets, c.Secret.File)
			}
		}
		if err := p.showRegistries(); err != nil {
			return nil, err
		}
	case len(rules.Credentials) > 0 && p.launch.User.UID == 0:
		return nil, errors.New("without a sandbox, a command that runs as root can read its credentials' secrets (call this through sudo from your own account)")
	case len(p.opts.Secrets) > 0:
		p.notes = append(p.notes, "without a sandbox, the command can read a lent secret wherever you can, as in your files and your shell's variables")
	}
	var before trusted
	if err = p.withholdSecrets(); err == nil && rules.UsesGateway() {
		before, err = p.trusted()
	}
	if err != nil {
		return nil, err
	}
	spec.Secrets, spec.Roots = p.opts.Secrets, string(before.own.Without(before.system).PEM())
	if task, err = c.StartTask(ctx, spec); err != nil || task.CA == "" {
		return task, err
	}
	seenAt, err := p.trust(before, task.CA)
	p.env = gateway.Environ(gateway.Setup(rules, task.Variables, seenAt, p.env), p.env)
	return task, err
}

// scratch returns a folder for the files that are made for the command. It goes when the run ends.
func (p *Plan) scratch() (_ string, err error) {
	if p.folder == "" {
		if p.folder, err = os.MkdirTemp("/tmp", "seamwall-run-"); err == nil {
			err = os.Chmod(p.folder, 0o711)
		}
	}
	return p.folder, err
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
	for inBackground := false; ; {
		select {
		case status := <-command.exited:
			return status
		case <-expiry:
			_, _ = command.command.Kill(), command.outer.Kill()
			<-command.exited
			return statusExpired
		case <-command.stopped:
			// After fg, it has stopped only for want of the terminal.
			if !inBackground || files.inBackground() {
				raw := files.saved != nil // so the key has reached nobody else
				files.giveBack()
				suspend(raw || inBackground)
			}
			if files.take(); files.inBackground() {
				inBackground = true
				command.signal(continueInBackground)
			} else {
				inBackground = false
				command.signal(unix.SIGCONT)
			}
		case sig := <-signals:
			switch sig {
			case unix.SIGWINCH:
				files.resize()
			case unix.SIGCONT: // it may have come to the foreground
				files.take()
			case unix.SIGTSTP:
				if files.terminal >= 0 {
					command.signal(sig) // its monitor says if that stops it
					break
				}
				command.signal(unix.SIGSTOP)
				suspend(false)
				command.signal(unix.SIGCONT)
			case unix.SIGPIPE: // ours, from a closed standard error
			default:
				command.signal(sig)
			}
		}
	}
}
