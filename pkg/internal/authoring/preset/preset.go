// Package preset reads the built-in lists of names. A published version's names never change.
package preset

import (
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/seamwall/seamwall/policies"
)

// A Preset is one version of a list.
type Preset struct {
	Name    string   `json:"name"`
	About   string   `json:"about"`
	Source  string   `json:"source"`
	To      []string `json:"to"`
	Uploads []string `json:"uploads"` // those of To that also accept uploads to any account
}

// All returns them in order of name.
var All = sync.OnceValue(func() (all []Preset) {
	files, _ := fs.ReadDir(policies.FS, "presets") // embedded, so present
	for _, file := range files {
		p := Preset{Name: strings.TrimSuffix(file.Name(), ".txt")}
		content, _ := fs.ReadFile(policies.FS, "presets/"+file.Name())
		for line := range strings.Lines(string(content)) {
			switch key, value, _ := strings.Cut(strings.TrimSpace(line), ": "); key {
			case "# about":
				p.About = value
			case "# source":
				p.Source = value
			case "# uploads":
				p.Uploads = strings.Fields(value)
			default:
				p.To = append(p.To, key)
			}
		}
		all = append(all, p)
	}
	return all
})

// UploadHosts returns every name that is known to accept uploads to any account.
func UploadHosts() (names []string) {
	for _, p := range All() {
		names = append(names, p.Uploads...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
