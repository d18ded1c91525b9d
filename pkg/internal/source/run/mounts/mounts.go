// Package mounts describes the files that a sandbox has, and puts them together.
package mounts

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// A Kind says what is at a path.
type Kind int

// The kinds.
const (
	Empty    Kind = iota // a folder in memory
	Void                 // /dev/null, over a file
	ReadOnly             // the host's Source
	Writable
	Device
	Link // to Source
)

// A Mount is one thing in a sandbox. Neither its Path nor a Source of the host's holds a link.
type Mount struct {
	Kind   Kind
	Path   string
	Source string
	Mode   uint32 // of an Empty
	IsFile bool
}

// IsHosts reports whether the sandbox has there what the host has at the same path.
func (m Mount) IsHosts() bool { return m.Kind >= ReadOnly && m.Kind <= Device && m.Source == m.Path }

// A List goes over an empty, read-only root. Of two mounts at one path, the later counts.
type List []Mount

// At returns the mount that a path is on.
func (l List) At(path string) (found Mount) {
	for _, m := range l {
		if len(m.Path) >= len(found.Path) && nofollow.Within(path, m.Path) {
			found = m
		}
	}
	return found
}

// Shows reports whether the sandbox has the host's file at a path with no links.
func (l List) Shows(path string) bool { return l.At(path).IsHosts() }

// Places returns every path at which the sandbox has a file of the host's.
func (l List) Places(path string) (places []string) {
	for _, m := range l {
		if (m.Kind == ReadOnly || m.Kind == Writable) && nofollow.Within(path, m.Source) {
			if place := m.Path + path[len(m.Source):]; l.At(place) == m && !slices.Contains(places, place) {
				places = append(places, place)
			}
		}
	}
	return places
}

// Ordered returns those that count, each folder before what is in it.
func (l List) Ordered() (ordered List) {
	seen := map[string]bool{}
	for _, m := range slices.Backward(l) {
		if !seen[m.Path] {
			seen[m.Path], ordered = true, append(ordered, m)
		}
	}
	slices.SortStableFunc(ordered, func(a, b Mount) int { return len(a.Path) - len(b.Path) })
	return ordered
}

// Arguments has bubblewrap make the mounts.
func (l List) Arguments() (args []string) {
	for _, m := range l {
		if parent := filepath.Dir(m.Path); parent != "/" && l.At(parent).Kind == Empty { // it would make missing parents for root alone
			args = append(args, "--perms", "0755", "--dir", parent)
		}
		switch m.Kind {
		case Empty:
			args = append(args, "--perms", fmt.Sprintf("%04o", m.Mode), "--tmpfs", m.Path)
		case Void:
			args = append(args, "--dev-bind", os.DevNull, m.Path)
		default:
			args = append(args, map[Kind]string{ReadOnly: "--ro-bind", Writable: "--bind", Device: "--dev-bind", Link: "--symlink"}[m.Kind], m.Source, m.Path)
		}
	}
	return args
}
