package catalogue

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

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

// list takes one value as a list of one.
type list[T any] []T

func (l *list[T]) UnmarshalYAML(decode func(any) error) error {
	var one T
	if decode(&one) == nil {
		*l = list[T]{one}
		return nil
	}
	return decode((*[]T)(l))
}

type document struct {
	Programs     map[string]program
	Files        []rule
	Hooks        list[string]
	Inert        list[string]
	Dependencies list[string]
	source       string
}

type program struct {
	Names   list[string]
	Operand bool
	Sources string
	Carries bool
	Builds  bool
}

type rule struct {
	Paths    list[string]
	For      list[string]
	Use      string
	Format   string
	Keys     list[key]
	Includes list[key]
	Layout   list[string]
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
		content, problem := yamlfile.DecodeText(source.Content)
		if problem != nil {
			return nil, fmt.Errorf("%s: %s", source.Name, problem.Message)
		}
		decoder := yaml.NewDecoder(strings.NewReader(content))
		for decoder.KnownFields(true); ; {
			d := document{source: source.Name}
			if err := decoder.Decode(&d); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, fmt.Errorf("%s: %s", source.Name, explain(err))
			}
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

func explain(err error) string {
	message := goType.ReplaceAllString(err.Error(), "")
	if strings.HasSuffix(message, "cannot start any token") {
		message += " (such as a tab used as indentation, or a Markdown fence)"
	}
	return message
}

var (
	goType        = regexp.MustCompile(`^yaml: (unmarshal errors:\s*)?| (in type|into) [][\w.]+`)
	programSyntax = regexp.MustCompile(`^[a-z]([a-z_-]{0,13}[a-z])?$`)
	patternSyntax = regexp.MustCompile(`^([^*/]+/){0,2}([^*/]+|\*|\*\.[^*/.]+|\.?[^*/.]+\.\*)$`)
)
