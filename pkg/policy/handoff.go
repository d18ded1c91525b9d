package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

// Handoff says how the files that a task writes are guarded.
type Handoff struct {
	Mode Mode         `json:"mode,omitempty"`
	Uses map[Use]Mode `json:"uses,omitempty"`
	// Shared is for a task of another owner that touches those files.
	Shared Mode `json:"shared,omitempty"`
}

// A Use is a way in which a host process can come to run a file.
type Use string

// The uses.
const (
	UseExec    Use = "exec"    // executing it, or naming it on a script's #! line
	UseLibrary Use = "library" // mapping it as code
	UseStartup Use = "startup" // opening code that the program runs unasked
	UseConfig  Use = "config"  // opening a config that has gained a command
	UseScript  Use = "script"  // an interpreter's opening what is code for it
)

// Uses lists every use.
func Uses() []Use { return []Use{UseExec, UseLibrary, UseStartup, UseConfig, UseScript} }

// Sockets says which of the host's Unix sockets a task may use.
type Sockets struct {
	Mode Mode `json:"mode,omitempty"`
	// Allow lists absolute paths, and abstract names after an @.
	Allow []string `json:"allow,omitempty"`
}

// HandoffMode returns the mode of the handoff guard, with its default applied.
func (s *Spec) HandoffMode() Mode {
	return cmp.Or(s.Handoff.Mode, s.Mode, Enforce)
}

// UseMode returns the mode of one use, with its default applied.
func (s *Spec) UseMode(use Use) Mode { return s.within(s.Handoff.Uses[use], use == UseScript) }

// SharedMode returns the mode of Handoff.Shared, with its default applied.
func (s *Spec) SharedMode() Mode { return s.within(s.Handoff.Shared, true) }

// within applies the handoff guard's mode to one part of it.
func (s *Spec) within(given Mode, onlyReported bool) Mode {
	switch mode := s.HandoffMode(); {
	case mode == Off:
		return Off
	case mode == Enforce && onlyReported:
		return cmp.Or(given, Audit)
	default:
		return cmp.Or(given, mode)
	}
}

// SocketsMode returns the mode of the guard on sockets, with its default applied.
func (s *Spec) SocketsMode() Mode { return cmp.Or(s.Sockets.Mode, s.Mode, Enforce) }

// RequiresHandoff reports whether the policy names enforce for any handoff. A
// task with such a policy does not start on a kernel that offers less.
func (s *Spec) RequiresHandoff() bool {
	for use, mode := range s.Handoff.Uses {
		if mode == Enforce && s.UseMode(use) == Enforce {
			return true
		}
	}
	return s.Handoff.Mode == Enforce || s.SharedMode() == Enforce
}

// ParseSocket reads one member of Sockets.Allow, which may also be a unix:// URL.
func ParseSocket(s string) (string, error) {
	const maxAbstract, maxPath = 108, 4095
	s = strings.TrimPrefix(strings.TrimPrefix(s, "unix://"), "unix:")
	switch {
	case strings.HasPrefix(s, "@") && len(s) > 1 && len(s) <= maxAbstract:
		return s, nil
	case !path.IsAbs(s) || len(s) > maxPath || strings.Contains(s, "\x00"):
		return "", fmt.Errorf("socket %s is neither an absolute path, nor @ and an abstract name of up to 107 bytes (~ and variables are not expanded)", quote(s))
	case strings.ContainsAny(s, "*?"):
		return "", fmt.Errorf("socket %s has a wildcard (list each socket)", quote(s))
	}
	return path.Clean(s), nil
}

func (d *decoder) handoff(n *yaml.Node, h *Handoff) {
	parseMode, uses := yamlfile.OneOf("mode", Enforce, Audit, Off), yamlfile.Fields{}
	for _, use := range Uses() {
		uses[string(use)] = func(n *yaml.Node) {
			if h.Uses == nil {
				h.Uses = map[Use]Mode{}
			}
			h.Uses[use], _ = yamlfile.Scalar(d, n, parseMode)
		}
	}
	d.Fields(n, yamlfile.Fields{
		"mode":   yamlfile.Into(d, &h.Mode, yamlfile.OneOf("mode", Enforce, Audit, Scan, Off)),
		"uses":   func(n *yaml.Node) { d.Fields(n, uses) },
		"shared": yamlfile.Into(d, &h.Shared, parseMode),
	})
}

func (d *decoder) sockets(n *yaml.Node, s *Sockets) {
	d.Fields(n, yamlfile.Fields{
		"mode": yamlfile.Into(d, &s.Mode, yamlfile.OneOf("mode", Enforce, Audit, Off)),
		"allow": func(n *yaml.Node) {
			for _, item := range yamlfile.Items(n) {
				if yamlfile.IsNull(item) || d.Full() {
					continue
				}
				if socket, ok := yamlfile.Scalar(d, item, ParseSocket); ok && !slices.Contains(s.Allow, socket) {
					s.Allow = append(s.Allow, socket)
				}
				if len(s.Allow) > MaxSockets {
					d.Failf(item, "the policy is over the limit of %d sockets", MaxSockets)
					return
				}
			}
		},
	})
}
