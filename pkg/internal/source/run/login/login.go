// Package login finds an agent's logins on the host, and keeps those valid that expire.
package login

import (
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/source/run/profile"
	"github.com/seamwall/seamwall/pkg/internal/source/run/settings"
)

// A Host is the user's side, outside the sandbox.
type Host struct {
	Getenv func(name string) string
	// Read takes a path as a profile has it. It returns the real one and the text, or nothing for a file that a task may have written.
	Read func(path string) (resolved, text string)
	// Run runs a program as the user, and returns its output.
	Run func(command ...string) (string, error)
}

// A Found is a secret, with where it is from.
type Found struct {
	profile.Source
	Text string
	Path string // the real one of its file, if it has one
}

// Find returns the first of some sources to have something.
func (h Host) Find(sources []profile.Source) (_ Found, found bool) {
	for _, s := range sources {
		if f := h.read(s); f.Text != "" {
			return f, true
		}
	}
	return Found{}, false
}

func (h Host) read(s profile.Source) Found {
	f, command := Found{Source: s}, s.Command
	if s.Variable != "" {
		f.Text = h.Getenv(s.Variable)
	} else if s.File != "" {
		var text string
		if f.Path, text = h.Read(s.File); s.Format == "lines" {
			f.Text = settings.Variables(text)[s.Key]
		} else if o, err := settings.Parse(s.Format, text); err == nil { // or else the agent finds none there either
			f.Text = o.Find(s.Key)
		}
	}
	if s.Shell && f.Text != "" {
		command = []string{"sh", "-c", f.Text}
	}
	if len(command) > 0 {
		f.Text, _ = h.Run(command...) // it fails for want of a login
	}
	f.Text = strings.TrimSpace(f.Text)
	return f
}
