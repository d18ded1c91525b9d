package policy

import (
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/policies"
)

// presets maps NAME@VERSION to destinations. The files are part of the build,
// and a test reads them all, so a fault in one is a bug rather than an error.
var presets = sync.OnceValues(func() (map[string][]Destination, []string) {
	byName := map[string][]Destination{}
	var names []string
	files, _ := fs.ReadDir(policies.FS, "presets")
	for _, file := range files {
		name := strings.TrimSuffix(file.Name(), ".txt")
		names = append(names, name)
		content, _ := fs.ReadFile(policies.FS, "presets/"+file.Name())
		for line := range strings.Lines(string(content)) {
			if line[0] == '#' {
				continue
			}
			d, err := ParseDestination(line)
			if err != nil {
				panic(fmt.Sprintf("preset %s: %v", name, err))
			}
			byName[name] = append(byName[name], d)
		}
	}
	return byName, names
})

// lookupPreset returns a preset's full name and its destinations.
func lookupPreset(name string) (string, []Destination, error) {
	full := strings.ToLower(strings.TrimSpace(name))
	if !strings.Contains(full, "@") {
		full += "@1"
	}
	byName, names := presets()
	to, ok := byName[full]
	if !ok {
		return "", nil, fmt.Errorf("unknown preset or version %s (%s)", quote(name), text.Suggest(full, names))
	}
	return full, to, nil
}

// Schema returns the JSON Schema of a policy's canonical form.
func Schema() []byte {
	schema, _ := fs.ReadFile(policies.FS, "schema.json") // embedded, so present
	return schema
}
