package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// toldFolder, within settingsFolder, has a pipe for each of an agent's hooks. Reading one gives what the model has not been told yet.
const toldFolder = "told"

const (
	maxUntold = 10
	// settle is for a refusal to come from the kernel's counts through the log.
	settle = 150 * time.Millisecond
)

// A teller holds a task's refusals until its agent asks for them.
type teller struct {
	mu     sync.Mutex
	untold []string
}

// add takes any of the task's events. A repeat is told again, as the model has evidently tried again.
func (t *teller) add(e *event.Event) {
	var line string
	switch target := describe.Target(e); {
	case e.Reason == event.ReasonAsked:
		line = fmt.Sprintf("The lookup of %s waits for the user's answer. They can give it with: %s allow --task %s %s", target, describe.Command(), e.Task.ID, text.ShellWord(target))
	case e.Reason == event.ReasonWidened:
		line = "The user has now allowed " + text.Escape(e.Detail) + "."
	case e.Verdict != event.Denied || e.Kind == event.KindLost || e.Reason == event.ReasonNotCaller || e.Kind == event.KindHandoff && e.Reason == event.ReasonMarked:
		return
	default:
		line = "Refused " + describe.Attempt(e) + ": " + describe.Why(e) + "."
		if remedy := describe.LiveRemedy(e); remedy != "" {
			line += " The user can allow it, outside the sandbox: " + remedy
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if line = "- " + text.Clip(line, 600) + "\n"; len(t.untold) < maxUntold && !strings.Contains(strings.Join(t.untold, ""), line) {
		t.untold = append(t.untold, line)
	}
}

func (t *teller) take() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := strings.Join(t.untold, "")
	if t.untold = nil; lines == "" {
		return ""
	}
	return "Seamwall, which guards this sandbox, reports:\n" + lines +
		"A refusal is policy, and no outage. Trying again, or another route, mirror or proxy, will not help. If you need it, tell the user what was refused and how they can allow it."
}

// makePipes is called with the user's rights.
func (p *Plan) makePipes() (err error) {
	for name, content := range p.agent.Tell.Files {
		_, failed := p.writeCopy(filepath.Join("settings", toldFolder, name), content, 0)
		err = errors.Join(err, failed)
	}
	for name := range p.agent.Tell.Pipes {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(p.pipe(name)), 0o700), unix.Mkfifo(p.pipe(name), 0o600))
	}
	return err
}

func (p *Plan) pipe(name string) string {
	return filepath.Join(p.usersScratch(), "settings", toldFolder, name)
}

// tell answers each reader of a pipe with the text in a template, or with nothing. It returns once the context has ended.
func (p *Plan) tell(ctx context.Context, t *teller, name, template string) {
	pipe := p.pipe(name)
	stop := context.AfterFunc(ctx, func() {
		for range 100 { // until an open has met it, whichever pipe is there
			if fd, err := unix.Open(pipe, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
				defer unix.Close(fd)
			}
			time.Sleep(time.Millisecond)
		}
	})
	defer stop()
	_ = p.user.rights().Do(func() error { // the hooks then time out, and the agent goes on
		for ctx.Err() == nil {
			f, err := os.OpenFile(pipe, os.O_WRONLY|unix.O_NOFOLLOW, 0)
			if err != nil {
				return err
			} else if ctx.Err() == nil {
				time.Sleep(settle)
			}
			// The next reader gets a new pipe, so that this one sees its end.
			if err = unix.Mkfifo(pipe+".new", 0o600); err == nil {
				err = os.Rename(pipe+".new", pipe)
			}
			if told := t.take(); told != "" {
				quoted, _ := json.Marshal(told) // no text can fail to encode
				_ = f.SetWriteDeadline(time.Now().Add(time.Second))
				_, _ = f.WriteString(strings.NewReplacer("$json", string(quoted), "$text", told).Replace(template)) // the reader may have gone
			}
			if err = errors.Join(err, f.Close()); err != nil {
				return err
			}
		}
		return nil
	})
}

// expects reports whether an event is of a refusal that the agent does without, and whether that is the agent's own and so no tool's.
func (a *agent) expects(e *event.Event) (isExpected, isOwn bool) {
	if a == nil {
		return false, false
	}
	// A resolver that asks several servers has closed its socket by the time of its later questions.
	isOwn = (e.Process == nil || describe.Program(e.Process) == a.Command) && text.Selects(a.Expected, a.Command+" → "+describe.Target(e))
	return isOwn || text.Selects(a.Expected, describe.Attempt(e)), isOwn
}
