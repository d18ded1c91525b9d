package catalogue

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

type builder struct {
	*Catalogue
	groups map[string]kernel.Consumers
}

func (b builder) addPrograms(d *document) error {
	for _, group := range slices.Sorted(maps.Keys(d.Programs)) {
		p := d.Programs[group]
		if group = strings.ToLower(group); b.groups[group] == 0 {
			b.groups[group] = Reserved << (len(b.groups) + 1)
		}
		consumers, known := map[string]kernel.Consumers{"": 0, "stat": kernel.SourcesByStat, "dup": kernel.SourcesByDup}[p.Sources]
		switch {
		case len(b.groups) > maxPrograms:
			return fmt.Errorf("the catalogue is over the limit of %d programs", maxPrograms)
		case !known:
			return fmt.Errorf("program %s: sources is %q (valid: stat, dup)", group, p.Sources)
		case p.Operand:
			consumers |= kernel.TakesOperand
		}
		if p.Builds {
			consumers |= kernel.Builds
		}
		if p.Carries {
			consumers, b.carriers = consumers|kernel.Carries, b.carriers|b.groups[group]
		}
		if len(p.Names) == 0 {
			p.Names = []string{group}
		}
		for _, name := range p.Names {
			if name = strings.ToLower(name); !programSyntax.MatchString(name) {
				return fmt.Errorf("program %s: the name %q is not 1 to 15 letters, hyphens and underscores (give those that its file's name begins with)", group, name)
			}
			b.Programs[name] |= consumers | b.groups[group]
		}
	}
	return nil
}

func parsePattern(s string) (kernel.Pattern, error) {
	if s = strings.ToLower(strings.TrimSpace(s)); !patternSyntax.MatchString(s) {
		return "", fmt.Errorf("the path %q is not up to two folders and then a name, *, *.extension or stem.*", s)
	}
	return kernel.Pattern(s), nil
}

func (b builder) addFiles(d *document) error {
	for _, name := range d.Dependencies {
		b.dependencies[strings.ToLower(name)] = true
	}
	for set, paths := range map[*map[kernel.Pattern]bool][]string{&b.hooks: d.Hooks, &b.inert: d.Inert} {
		for _, path := range paths {
			pattern, err := parsePattern(path)
			if err != nil {
				return err
			}
			(*set)[pattern] = true
		}
	}
	for i, r := range d.Files {
		if err := b.addRule(r); err != nil {
			return fmt.Errorf("rule %d of files: %w", i+1, err)
		}
	}
	if len(b.Patterns) > maxPatterns {
		return fmt.Errorf("the catalogue is over the limit of %d paths", maxPatterns)
	}
	return nil
}

func (b builder) addRule(r rule) error {
	var consumers kernel.Consumers
	for _, group := range r.For {
		group = strings.ToLower(group)
		if consumers |= b.groups[group]; b.groups[group] == 0 {
			return fmt.Errorf("unknown program %q (%s)", group, text.Suggest(group, slices.Sorted(maps.Keys(b.groups))))
		}
	}
	r.Use, r.Format = strings.ToLower(r.Use), strings.ToLower(r.Format)
	switch {
	case consumers == 0 || len(r.Paths) == 0:
		return errors.New("it needs paths, and for: the programs that use them")
	case !slices.Contains([]string{"config", "startup", "entry", "script"}, r.Use):
		return fmt.Errorf("unknown use %q (valid: config, startup, entry, script)", r.Use)
	case r.Use != "config" && (r.Format != "" || len(r.Keys) > 0):
		return errors.New("format and keys go with use: config")
	case r.Use == "config" && formats.ByName[r.Format] == nil:
		return fmt.Errorf("unknown format %q (%s)", r.Format, text.Suggest(r.Format, slices.Sorted(maps.Keys(formats.ByName))))
	}
	for _, path := range r.Paths {
		pattern, err := parsePattern(path)
		if err != nil {
			return err
		}
		meaning := b.Patterns[pattern]
		*map[string]*kernel.Consumers{"config": &meaning.Config, "startup": &meaning.Startup, "entry": &meaning.Entry, "script": &meaning.Script}[r.Use] |= consumers
		meaning.Script |= meaning.Entry
		meaning.Common = meaning.Common || r.Common
		b.Patterns[pattern] = meaning
		if names := strings.Split(string(pattern), "/"); r.Use == "config" || r.Use == "startup" {
			for _, folder := range names[:len(names)-1] {
				b.folders[folder] = true
			}
		}
		if r.Use == "config" {
			if err := b.addConfig(pattern, r); err != nil {
				return err
			}
		}
	}
	return nil
}

// addConfig adds a rule's keys to a pattern. They go ahead of those that it has, and so can override them.
func (b builder) addConfig(pattern kernel.Pattern, r rule) error {
	if b.configs[pattern] == nil {
		b.configs[pattern] = &Config{Format: formats.ByName[r.Format], format: r.Format}
	}
	c := b.configs[pattern]
	keys, err1 := compile(slices.Concat(r.Keys, r.Includes))
	includes, err2 := compile(r.Includes)
	c.Keys, c.Includes, c.Layout = append(keys, c.Keys...), append(includes, c.Includes...), append(c.Layout, r.Layout...)
	switch c.Packaged = c.Packaged || r.Packaged; {
	case c.format != r.Format:
		return fmt.Errorf("%s already has the format %s", pattern, c.format)
	case len(c.Keys) == 0 && err1 == nil:
		return errors.New("it needs keys: those whose entries run a command")
	}
	return errors.Join(err1, err2)
}

func compile(keys []key) (compiled formats.Keys, err error) {
	for _, k := range keys {
		c := formats.Key{Glob: strings.ToLower(k.Key), Backlink: k.Backlink, Harmless: k.Harmless, Asked: k.Asked}
		if k.Harmless != "" && formats.Judges[k.Harmless] == nil {
			return nil, fmt.Errorf("key %s: harmless is %q (%s)", k.Key, k.Harmless, text.Suggest(k.Harmless, slices.Sorted(maps.Keys(formats.Judges))))
		}
		for expression, source := range map[**regexp.Regexp]string{&c.When: k.When, &c.Unless: k.Unless} {
			if source == "" {
				continue
			}
			if *expression, err = regexp.Compile(source); err != nil {
				return nil, fmt.Errorf("key %s: %w", k.Key, err)
			}
		}
		compiled = append(compiled, c)
	}
	return compiled, nil
}

// numberKinds numbers each config by its content, so a changed catalogue voids what the old one judged.
func (b builder) numberKinds() {
	for pattern, c := range b.configs {
		c.Kind = max(1, crc32.ChecksumIEEE(fmt.Append(nil, c.format, c.Keys, c.Layout, c.Packaged)))
		b.kinds[c.Kind] = c
		meaning := b.Patterns[pattern]
		meaning.Kind = c.Kind
		b.Patterns[pattern] = meaning
	}
}
