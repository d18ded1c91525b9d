// Package catalogue says which programs run which files. Its data is in
// policies/catalogue, and a site can add to that.
package catalogue

import (
	"path"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// A Catalogue does not change once it is loaded.
type Catalogue struct {
	// Programs and Patterns are what the kernel needs of it.
	Programs map[string]kernel.Consumers
	Patterns map[kernel.Pattern]kernel.Meaning

	configs      map[kernel.Pattern]*Config // patterns are in lower case
	kinds        map[uint32]*Config
	hooks        map[kernel.Pattern]bool
	inert        map[kernel.Pattern]bool
	folders      map[string]bool
	dependencies map[string]bool
	carriers     kernel.Consumers
}

// Reserved is the bit of Consumers that no program of a catalogue has.
const Reserved kernel.Consumers = 1

// A Config is a kind of file that is judged by its content.
type Config struct {
	Kind   uint32 // changes when the format or the keys do
	Format *formats.Format
	Keys   formats.Keys
	// Layout names what a folder must hold for a file in it to be this config for
	// certain. Elsewhere, a file that does not parse is taken for something else.
	Layout []string
	// Includes selects the entries whose value is the path of another such file.
	Includes formats.Keys
	// Packaged says that in a folder of dependencies it is only a script.
	Packaged bool

	format string
}

// Candidates returns the patterns that a path matches, in the order in which the kernel tries them.
func Candidates(file string) (patterns []kernel.Pattern) {
	names := strings.Split(strings.ToLower(strings.TrimPrefix(file, "/")), "/")
	name := names[len(names)-1]
	leaves := []string{name}
	if dot := strings.IndexByte(name[min(1, len(name)):], '.'); dot >= 0 {
		leaves = append(leaves, name[:dot+1]+".*")
	}
	if extension := path.Ext(name); extension != "" {
		leaves = append(leaves, "*"+extension)
	}
	for depth := min(2, len(names)-1); depth >= 0; depth-- {
		for _, leaf := range append(leaves, "*") {
			patterns = append(patterns, kernel.Pattern(path.Join(append(slices.Clone(names[len(names)-1-depth:len(names)-1]), leaf)...)))
		}
	}
	return patterns
}

// A Match is what a file may be, to any program.
type Match struct {
	Config  *Config
	Startup bool
	Script  bool
	Entry   bool // a script that its tool runs whenever it starts
	Hook    bool // if it can be executed
	Inert   bool // nothing runs it under this name, though it can be executed
}

// Urgent reports whether the file may run without anyone asking for it.
func (m Match) Urgent() bool { return m.Config != nil || m.Startup || m.Hook }

// Runs reports whether the file can be refused for its name alone.
func (m Match) Runs() bool { return (m.Config != nil || m.Startup || m.Entry) && !m.Inert }

// RunPatterns returns the patterns of the files for which Runs is true.
func (c *Catalogue) RunPatterns() map[kernel.Pattern]bool {
	patterns := map[kernel.Pattern]bool{}
	for pattern, m := range c.Patterns {
		if m.Config|m.Entry != 0 || m.Startup != 0 && !m.Common {
			patterns[pattern] = true
		}
	}
	return patterns
}

// IsCarriersOwn reports whether a kind of config is read by a program that carries content.
func (c *Catalogue) IsCarriersOwn(kind *Config) bool { return c.ConsumersOf(kind)&c.carriers != 0 }

// Match looks up a path.
func (c *Catalogue) Match(file string) (m Match) {
	for _, pattern := range Candidates(file) {
		if m.Config == nil {
			m.Config = c.configs[pattern]
		}
		meaning := c.Patterns[pattern]
		m.Startup, m.Script = m.Startup || meaning.Startup != 0 && !meaning.Common, m.Script || meaning.Script != 0
		m.Entry = m.Entry || meaning.Entry != 0
		m.Hook, m.Inert = m.Hook || c.hooks[pattern], m.Inert || c.inert[pattern]
	}
	return m
}

// Config returns a kind of config, or nil.
func (c *Catalogue) Config(kind uint32) *Config { return c.kinds[kind] }

// ConsumersOf returns the programs that read a kind of config.
func (c *Catalogue) ConsumersOf(kind *Config) (consumers kernel.Consumers) {
	for pattern, other := range c.configs {
		if other.Kind == kind.Kind {
			consumers |= c.Patterns[pattern].Config
		}
	}
	return consumers
}

// HookPatterns returns the names under which programs execute a file unasked.
func (c *Catalogue) HookPatterns() map[kernel.Pattern]bool { return c.hooks }

// NamesFolder reports whether a config or a startup file is known by a folder of this name.
func (c *Catalogue) NamesFolder(name string) bool { return c.folders[strings.ToLower(name)] }

// IsDependencies reports whether a folder of this name holds installed packages or a build's output.
func (c *Catalogue) IsDependencies(name string) bool { return c.dependencies[strings.ToLower(name)] }

// Dependencies returns the outermost such folder that holds a file, below a root; or "".
func (c *Catalogue) Dependencies(root, file string) string {
	folder, rest := strings.TrimSuffix(root, "/"), strings.TrimPrefix(path.Dir(file)+"/", strings.TrimSuffix(root, "/")+"/")
	for name := range strings.SplitSeq(rest, "/") {
		if folder += "/" + name; c.IsDependencies(name) {
			return folder
		}
	}
	return ""
}
