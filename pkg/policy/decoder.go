package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

// A decoder reads YAML trees leniently, and notes each problem with its place.
type decoder struct {
	file         string
	errors       []Problem
	warnings     []Problem
	destinations int
}

func (d *decoder) note(list *[]Problem, n *yaml.Node, format string, args ...any) {
	if len(*list) < maxProblems {
		*list = append(*list, Problem{File: d.file, Line: n.Line, Column: n.Column, Message: fmt.Sprintf(format, args...)})
	}
}

func (d *decoder) failf(n *yaml.Node, format string, args ...any) {
	d.note(&d.errors, n, format, args...)
}

func (d *decoder) warnf(n *yaml.Node, format string, args ...any) {
	d.note(&d.warnings, n, format, args...)
}

// full reports whether more reading could only add errors that nobody will see.
func (d *decoder) full() bool {
	return len(d.errors) >= maxProblems || d.destinations > MaxDestinations
}

// pairs calls visit for each key of a mapping, following merge keys.
func (d *decoder) pairs(n *yaml.Node, visit func(key, value *yaml.Node)) {
	d.mergePairs(n, map[string]bool{}, visit)
}

func (d *decoder) mergePairs(n *yaml.Node, taken map[string]bool, visit func(key, value *yaml.Node)) {
	if isNull(n) {
		return
	}
	mapping := resolve(n)
	if mapping.Kind != yaml.MappingNode {
		d.failf(n, "expected fields written as key: value, with a space after the colon")
		return
	}
	lines := map[string]int{}
	var merged []*yaml.Node
	for i := 0; i+1 < len(mapping.Content) && !d.full(); i += 2 {
		key, value := resolve(mapping.Content[i]), mapping.Content[i+1]
		if first, repeated := lines[key.Value]; repeated {
			d.failf(key, "field %s is repeated (join it with the one on line %d)", quote(key.Value), first)
			continue
		}
		lines[key.Value] = key.Line
		if key.ShortTag() == "!!merge" {
			merged = items(value)
		} else if !taken[key.Value] {
			taken[key.Value] = true
			visit(key, value)
		}
	}
	for _, m := range merged {
		d.mergePairs(m, taken, visit)
	}
}

// fields maps each key of a mapping to its reader. A nil reader marks a field
// of the format that this release cannot enforce, and so must refuse.
type fields map[string]func(value *yaml.Node)

func (d *decoder) fields(n *yaml.Node, known fields) {
	d.pairs(n, func(key, value *yaml.Node) {
		read, ok := known[key.Value]
		switch {
		case !ok:
			d.failf(key, "unknown field %s (%s)", quote(key.Value), text.Suggest(key.Value, slices.Sorted(maps.Keys(known))))
		case read == nil:
			d.failf(key, "field %q is not enforced by this release (remove it)", key.Value)
		case !isNull(value):
			read(value)
		}
	})
}

// items returns the members of a list. One value counts as a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if list := resolve(n); list.Kind == yaml.SequenceNode {
		return list.Content
	}
	return []*yaml.Node{n}
}

// scalar reads one value with parse. After an error it returns the zero value.
func scalar[T any](d *decoder, n *yaml.Node, parse func(string) (T, error)) (T, bool) {
	var zero T
	if resolve(n).Kind != yaml.ScalarNode {
		d.failf(n, "expected one value here, not a list or fields (put an IPv6 address in quotes)")
		return zero, false
	}
	// Word processors turn quotes into curly ones, which YAML leaves in the value.
	value, err := parse(strings.Trim(strings.TrimSpace(resolve(n).Value), "“”‘’"))
	if err != nil {
		d.failf(n, "%v", err)
		return zero, false
	}
	return value, true
}

// into returns a reader that stores one value.
func into[T any](d *decoder, field *T, parse func(string) (T, error)) func(*yaml.Node) {
	return func(n *yaml.Node) { *field, _ = scalar(d, n, parse) }
}

// oneOf returns a parser for a word from a fixed set, in any case.
func oneOf[T ~string](what string, valid ...T) func(string) (T, error) {
	return func(s string) (T, error) {
		words := make([]string, len(valid))
		for i, v := range valid {
			if strings.EqualFold(s, string(v)) {
				return v, nil
			}
			words[i] = string(v)
		}
		return "", fmt.Errorf("unknown %s %s (%s)", what, quote(s), text.Suggest(s, words))
	}
}

func parseBool(s string) (bool, error) {
	word, err := oneOf("value", "true", "false", "yes", "no")(s)
	return word == "true" || word == "yes", err
}

func (d *decoder) stringMap(field *map[string]string) func(*yaml.Node) {
	return func(n *yaml.Node) {
		d.pairs(n, func(key, value *yaml.Node) {
			if *field == nil {
				*field = map[string]string{}
			}
			(*field)[key.Value], _ = scalar(d, value, func(s string) (string, error) { return s, nil })
		})
	}
}
