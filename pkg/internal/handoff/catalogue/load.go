package catalogue

import (
	"fmt"
	"io/fs"
	"regexp"

	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
	"github.com/seamwall/seamwall/policies"
)

const (
	maxPrograms = 58
	maxPatterns = 4096
)

// A Source is one file of a catalogue.
type Source struct {
	Name    string
	Content []byte
}

type document struct {
	Programs     map[string]program
	Files        []rule
	Hooks        yamlfile.List[string]
	Inert        yamlfile.List[string]
	Dependencies yamlfile.List[string]
	source       string
}

type program struct {
	Names   yamlfile.List[string]
	Operand bool
	Sources string
	Carries bool
	Builds  bool
}

type rule struct {
	Paths    yamlfile.List[string]
	For      yamlfile.List[string]
	Use      string
	Format   string
	Keys     yamlfile.List[key]
	Includes yamlfile.List[key]
	Layout   yamlfile.List[string]
	Packaged bool
	Common   bool
}

type key struct {
	Key, When, Unless, Harmless, Backlink string
	Asked                                 bool
}

func (k *key) UnmarshalYAML(decode func(any) error) error {
	type fields key
	if decode(&k.Key) == nil {
		return nil
	}
	return decode((*fields)(k))
}

// Load reads the built-in catalogue, and then a site's additions.
func Load(site ...Source) (*Catalogue, error) {
	var sources []Source
	names, _ := fs.Glob(policies.FS, "catalogue/*.yaml") // fails only for a bad pattern
	for _, name := range names {
		content, err := policies.FS.ReadFile(name)
		if err != nil {
			return nil, err
		}
		sources = append(sources, Source{name, content})
	}
	var documents []document
	for _, source := range append(sources, site...) {
		read, err := yamlfile.Strict[document](source.Content)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.Name, err)
		}
		for _, d := range read {
			d.source = source.Name
			documents = append(documents, d)
		}
	}
	b := builder{groups: map[string]kernel.Consumers{}, Catalogue: &Catalogue{
		Programs: map[string]kernel.Consumers{}, Patterns: map[kernel.Pattern]kernel.Meaning{},
		configs: map[kernel.Pattern]*Config{}, kinds: map[uint32]*Config{}, hooks: map[kernel.Pattern]bool{}, inert: map[kernel.Pattern]bool{},
		folders: map[string]bool{}, dependencies: map[string]bool{},
	}}
	for _, step := range []func(*document) error{b.addPrograms, b.addFiles} {
		for i := range documents {
			if err := step(&documents[i]); err != nil {
				return nil, fmt.Errorf("%s: %w", documents[i].source, err)
			}
		}
	}
	b.numberKinds()
	return b.Catalogue, nil
}

var (
	programSyntax = regexp.MustCompile(`^[a-z]([a-z_-]{0,13}[a-z])?$`)
	patternSyntax = regexp.MustCompile(`^([^*/]+/){0,2}([^*/]+|\*|\*\.[^*/.]+|\.?[^*/.]+\.\*)$`)
)
