package describe

import (
	"fmt"
	"path"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// CommandLine gives that of an exec event, in about so many characters. A long one loses its middle, since an agent puts its own command last.
func CommandLine(e *event.Event, limit int) string {
	if e.Command == nil {
		return ""
	}
	words := []string{text.Escape(e.Command.Name)}
	for i, argument := range e.Command.Arguments {
		switch {
		case i == 0 && path.Base(argument) == path.Base(e.Command.Name):
			words[0] = text.Escape(argument)
		case i == 0 && e.Process != nil && strings.HasPrefix(path.Base(e.Process.Exe), path.Base(argument)): // a script's interpreter
			words[0] = text.Escape(argument)
		case i == 0: // a program can be given any name
			words = append(words, "(as "+text.Escape(argument)+")")
		case text.ShellWord(argument) == argument:
			words = append(words, argument)
		default:
			words = append(words, "‘"+text.Escape(argument)+"’")
		}
	}
	if e.Command.IsCut {
		words = append(words, "…")
	}
	line := []rune(strings.Join(words, " "))
	if len(line) > limit {
		return string(line[:limit/4]) + " … " + string(line[len(line)-limit*3/4:])
	}
	return string(line)
}

// IsSandboxes reports whether an exec event may be of one of the programs that start a task's own command.
func IsSandboxes(e *event.Event) bool {
	return path.Base(e.Process.Exe) == "bwrap" || strings.HasPrefix(e.Command.Name, "/proc/self/")
}

// Deed says what an exec event stands for.
func Deed(e *event.Event) string {
	switch {
	case e.Process == nil:
		return fmt.Sprintf("%s more than is recorded", e.Reason)
	case e.Command != nil:
		return fmt.Sprintf("%d, from %d: %s", e.Process.PID, e.Command.Parent, CommandLine(e, 4096))
	case e.File == nil:
		return fmt.Sprintf("%d %s more files", e.Process.PID, e.Reason)
	}
	return fmt.Sprintf("%d %s %s", e.Process.PID, e.Reason, Target(e))
}
