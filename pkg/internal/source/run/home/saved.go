package home

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// SavedFile returns where `allow --save` keeps a project's destinations. That is outside its home, so they outlast its removal.
func SavedFile(realHome, project string) string {
	return filepath.Join(realHome, layout.UsersState, "allowed", layout.ProjectName(project)+".txt")
}

// Saved reads such a file, which has a destination on each line, and may have comments.
func Saved(content []byte) (destinations []string, _ error) {
	decoded, err := text.Decode(content)
	for line := range strings.Lines(decoded) {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line != "" && !slices.Contains(destinations, line) {
			destinations = append(destinations, line)
		}
	}
	return destinations, err
}

// Save adds a destination to a project's.
func Save(realHome, project, destination string) (file string, err error) {
	file = SavedFile(realHome, project)
	content, _ := os.ReadFile(file) // there may be none yet
	if saved, err := Saved(content); err != nil || slices.Contains(saved, destination) {
		return file, err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return "", err
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return "", err
	}
	if len(content) == 0 {
		destination = "# Each run in " + text.Escape(project) + " may reach these.\n" + destination
	} else if content[len(content)-1] != '\n' {
		destination = "\n" + destination
	}
	_, err = f.WriteString(destination + "\n")
	return file, errors.Join(err, f.Close())
}
