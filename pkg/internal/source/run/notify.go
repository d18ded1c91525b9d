package run

import (
	"context"
	"fmt"
	"html"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// A notifier shows refusals away from the command's own screen.
type notifier func(message string)

// newNotifier takes tmux, desktop, or the path of a file, pipe or terminal.
func newNotifier(where string, user identity) (notifier, error) {
	switch where {
	case "tmux":
		// Tmux would run #(...), and format the time by any %.
		literal := strings.NewReplacer("#", "##", "%", "%%", ";", ",").Replace
		return programNotifier(user, "tmux", func(message string) []string { return []string{"display-message", "-d", "5000", literal(message)} })
	case "desktop":
		return programNotifier(user, "notify-send", func(message string) []string {
			return []string{"--", "Seamwall", html.EscapeString(strings.ReplaceAll(message, `\`, `\\`))}
		})
	}
	if !strings.Contains(where, "/") {
		return nil, fmt.Errorf("unknown --notify %q (%s; for a file, write ./%[1]s)", where, text.Suggest(where, []string{"tmux", "desktop"}))
	}
	var out *os.File
	err := user.rights().Do(func() (err error) {
		out, err = os.OpenFile(where, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0o600)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("--notify: %w (give tmux, desktop, or a file or terminal that you can write and that is no link)", err)
	}
	if info, err := out.Stat(); err == nil && info.Mode().IsRegular() {
		defer out.Close()
		return fileNotifier(out)
	}
	return func(message string) {
		_ = out.SetWriteDeadline(time.Now().Add(time.Second)) // not every device has one
		fmt.Fprintln(out, message)
	}, nil
}

// fileNotifier opens the same file anew for each message. Open for writing as the task starts, it would be marked as the task's.
func fileNotifier(f *os.File) (notifier, error) {
	byDescriptor := func(f *os.File) string { return fmt.Sprint("/proc/self/fd/", f.Fd()) }
	handle, err := os.OpenFile(byDescriptor(f), unix.O_PATH, 0)
	if err != nil {
		return nil, fmt.Errorf("--notify: %w", err)
	}
	return func(message string) {
		if out, err := os.OpenFile(byDescriptor(handle), os.O_WRONLY|os.O_APPEND|unix.O_NONBLOCK, 0); err == nil {
			defer out.Close()
			fmt.Fprintln(out, message)
		}
	}, nil
}

func programNotifier(user identity, name string, arguments func(message string) []string) (notifier, error) {
	program := systemProgram(name)
	if program == "" {
		return nil, fmt.Errorf("--notify: %s is not installed in %s", name, strings.Join(systemFolders, ", "))
	}
	env := []string{"HOME=" + user.Home, fmt.Sprintf("DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/%d/bus", user.UID)}
	for _, variable := range []string{"TMUX", "TMUX_PANE", "TMUX_TMPDIR", "DBUS_SESSION_BUS_ADDRESS", "LANG"} {
		if value := trust.Getenv(callersVariables(), variable); value != "" {
			env = append(env, variable+"="+value)
		}
	}
	return func(message string) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		cmd := exec.CommandContext(ctx, program, arguments(message)...)
		if cmd.Dir, cmd.Env = "/", env; os.Geteuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)}}
		}
		_ = cmd.Run() // the summary lists the refusal all the same
	}, nil
}
