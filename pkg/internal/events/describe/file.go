package describe

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// Path returns a file's path as its bytes are. Unlike the rest, it is not escaped.
func Path(file *client.File) string { return cmp.Or(string(file.RawPath), file.Path) }

// Fault says in a few words what is wrong with a config, or where a link leads.
func Fault(file *client.File) string {
	const most = 4
	var keys []string
	for _, entry := range file.Entries {
		if key := text.Clip(entry.Key, 60); !slices.Contains(keys, key) && len(keys) <= most {
			keys = append(keys, key)
		}
	}
	if len(keys) > most {
		keys[most] = "and more"
	}
	switch {
	case file.Link != "":
		return "a link to " + text.Clip(file.Link, 200)
	case file.Problem != "":
		return text.Clip(file.Problem, 300)
	}
	return strings.Join(keys, ", ")
}

// Pause says what is only audited, and until when.
func Pause(p client.Paused) string {
	at := func(t time.Time) string { return t.Local().Format(time.DateTime) }
	switch {
	case p == client.Paused{}:
		return "nothing is paused"
	case p.Egress.IsZero():
		return "handoff is paused, and only audited, until " + at(p.Handoff)
	case p.Handoff.IsZero():
		return "egress is paused, and only audited, until " + at(p.Egress)
	case p.Egress.Sub(p.Handoff).Abs() <= time.Second:
		return "egress and handoff are paused, and only audited, until " + at(p.Egress)
	}
	return fmt.Sprintf("egress is paused until %s, and handoff until %s", at(p.Egress), at(p.Handoff))
}

// Handoff tells the person whose command was refused why, in one line that is safe on a terminal.
func Handoff(e *event.Event) string {
	task, program := "a task", "a program"
	if e.Task != nil {
		task = "task " + e.Task.ID
	}
	if e.Process != nil && e.Process.Exe != "" {
		program = path.Base(e.Process.Exe)
	}
	why := task + " wrote it"
	if keys := e.File.Keys.List(); len(keys) > 0 {
		why = fmt.Sprintf("%s set %s in it", task, text.Clip(keys[0], 60))
	} else if e.Reason == event.ReasonUnjudged {
		why = "it may be what " + task + " wrote, and has not been judged yet"
	} else if e.Detail != "" {
		why = task + ": " + text.Clip(e.Detail, 300)
	}
	return fmt.Sprintf("seamwall: refused %s → %s: %s (see seamwall review)", text.Clip(program, 40), text.Clip(e.File.Path, 300), why)
}
