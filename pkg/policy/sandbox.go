package policy

import (
	"fmt"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

// A Sandbox holds what the flags of `run` with the same names take. A path starts from the workspace, or from ~.
type Sandbox struct {
	RO   []string `json:"ro,omitempty"`
	RW   []string `json:"rw,omitempty"`
	Hide []string `json:"hide,omitempty"`
	Env  []string `json:"env,omitempty"`
}

// Opens reports whether it gives a task anything of its caller's.
func (s *Sandbox) Opens() bool { return len(s.RO)+len(s.RW)+len(s.Env) > 0 }

func (d *decoder) sandbox(n *yaml.Node, s *Sandbox) {
	list := func(into *[]string, what string, parse func(string) (string, error)) func(*yaml.Node) {
		return func(n *yaml.Node) {
			for _, item := range yamlfile.Items(n) {
				if item.Value == "~" && what == "paths" { // which is the home folder here, rather than YAML's null
					item.Tag = "!!str"
				}
			}
			*into = append(*into, d.words(n, what, parse)...)
		}
	}
	d.Fields(n, yamlfile.Fields{
		"ro": list(&s.RO, "paths", parseSharedPath), "rw": list(&s.RW, "paths", parseSharedPath),
		"hide": list(&s.Hide, "patterns", ParsePattern), "env": list(&s.Env, "variables", ParseVariable),
	}, "ro", "rw")
}

const maxPath = 4095

func parseSharedPath(s string) (string, error) {
	if s == "" || len(s) > maxPath || strings.Contains(s, "\x00") {
		return "", fmt.Errorf("%s is not a path", quote(s))
	}
	return s, nil
}

// ParsePattern checks a pattern for files to hide.
func ParsePattern(s string) (string, error) {
	if strings.Trim(s, "!/.") == "" || len(s) > maxPath || !doublestar.ValidatePattern(s) {
		return "", fmt.Errorf("%s is not a pattern for files in the workspace (write it like .env* or config/*.key)", quote(s))
	}
	return s, nil
}

// ParseVariable checks a NAME or a NAME=VALUE. Its error quotes nothing, as that may be a secret.
func ParseVariable(s string) (string, error) {
	if name, _, _ := strings.Cut(s, "="); name == "" || strings.ContainsAny(name, " \t\n$") || strings.Contains(s, "\x00") {
		return "", fmt.Errorf("expected a variable as NAME or NAME=VALUE, with no $")
	}
	return s, nil
}
