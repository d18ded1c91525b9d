package policy

import (
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/seamwall/seamwall/pkg/internal/authoring/preset"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/policies"
)

// presets maps NAME@VERSION to destinations. The files are part of the build,
// and a test reads them all, so a fault in one is a bug rather than an error.
var presets = sync.OnceValues(func() (map[string][]Destination, []string) {
	byName := map[string][]Destination{}
	var names []string
	for _, p := range preset.All() {
		names = append(names, p.Name)
		for _, name := range p.To {
			d, err := ParseDestination(name)
			if err != nil {
				panic(fmt.Sprintf("preset %s: %v", p.Name, err))
			}
			byName[p.Name] = append(byName[p.Name], d)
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
