package yamlfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

// MaxProblems is how many errors are reported, and likewise warnings.
const MaxProblems = 20

// A Decoder reads YAML trees leniently, and notes each problem with its place.
type Decoder struct {
	File     string
	Errors   []Problem
	Warnings []Problem
}

// A Failer is a Decoder, or something built on one.
type Failer interface {
	Failf(n *yaml.Node, format string, args ...any)
}

func (d *Decoder) note(list *[]Problem, n *yaml.Node, format string, args ...any) {
	if len(*list) < MaxProblems {
		*list = append(*list, Problem{File: d.File, Line: n.Line, Column: n.Column, Message: fmt.Sprintf(format, args...)})
	}
}

// Failf notes an error at a node.
func (d *Decoder) Failf(n *yaml.Node, format string, args ...any) {
	d.note(&d.Errors, n, format, args...)
}

// Warnf notes a warning at a node.
func (d *Decoder) Warnf(n *yaml.Node, format string, args ...any) {
	d.note(&d.Warnings, n, format, args...)
}

// Full reports whether more reading could only add errors that nobody will see.
func (d *Decoder) Full() bool {
	return len(d.Errors) >= MaxProblems
}

// Pairs calls visit for each key of a mapping, following merge keys.
func (d *Decoder) Pairs(n *yaml.Node, visit func(key, value *yaml.Node)) {
	d.mergePairs(n, map[string]bool{}, visit)
}

func (d *Decoder) mergePairs(n *yaml.Node, taken map[string]bool, visit func(key, value *yaml.Node)) {
	if IsNull(n) {
		return
	}
	mapping := Resolve(n)
	if mapping.Kind != yaml.MappingNode {
		d.Failf(n, "expected fields written as key: value, with a space after the colon")
		return
	}
	lines := map[string]int{}
	var merged []*yaml.Node
	for i := 0; i+1 < len(mapping.Content) && !d.Full(); i += 2 {
		key, value := Resolve(mapping.Content[i]), mapping.Content[i+1]
		if first, repeated := lines[key.Value]; repeated {
			d.Failf(key, "field %s is repeated (join it with the one on line %d)", Quote(key.Value), first)
			continue
		}
		lines[key.Value] = key.Line
		if key.ShortTag() == "!!merge" {
			merged = Items(value)
		} else if !taken[key.Value] {
			taken[key.Value] = true
			visit(key, value)
		}
	}
	for _, m := range merged {
		d.mergePairs(m, taken, visit)
	}
}

// Fields maps each key of a mapping to its reader.
type Fields map[string]func(value *yaml.Node)

// Fields reads a mapping, and refuses a key that it does not know.
// The readers of limits are called for a null too, since a limit that is left empty must not lapse.
func (d *Decoder) Fields(n *yaml.Node, known Fields, limits ...string) {
	d.Pairs(n, func(key, value *yaml.Node) {
		read, ok := known[key.Value]
		switch {
		case !ok:
			d.Failf(key, "unknown field %s (%s)", Quote(key.Value), text.Suggest(key.Value, slices.Sorted(maps.Keys(known))))
		case !IsNull(value) || slices.Contains(limits, key.Value):
			read(value)
		}
	})
}

// Items returns the members of a list. One value counts as a list of one.
func Items(n *yaml.Node) []*yaml.Node {
	if list := Resolve(n); list.Kind == yaml.SequenceNode {
		return list.Content
	}
	return []*yaml.Node{n}
}

// Scalar reads one value with parse. After an error it returns the zero value.
func Scalar[T any](d Failer, n *yaml.Node, parse func(string) (T, error)) (T, bool) {
	var zero T
	if Resolve(n).Kind != yaml.ScalarNode {
		d.Failf(n, "expected one value here, not a list or fields (put an IPv6 address in quotes)")
		return zero, false
	}
	// Word processors turn quotes into curly ones, which YAML leaves in the value.
	value, err := parse(strings.Trim(strings.TrimSpace(Resolve(n).Value), "“”‘’"))
	if err != nil {
		d.Failf(n, "%v", err)
		return zero, false
	}
	return value, true
}

// Into returns a reader that stores one value.
func Into[T any](d Failer, field *T, parse func(string) (T, error)) func(*yaml.Node) {
	return func(n *yaml.Node) { *field, _ = Scalar(d, n, parse) }
}

// OneOf returns a parser for a word from a fixed set, in any case.
func OneOf[T ~string](what string, valid ...T) func(string) (T, error) {
	return func(s string) (T, error) {
		words := make([]string, len(valid))
		for i, v := range valid {
			if strings.EqualFold(s, string(v)) {
				return v, nil
			}
			words[i] = string(v)
		}
		return "", fmt.Errorf("unknown %s %s (%s)", what, Quote(s), text.Suggest(s, words))
	}
}

// ParseBool reads true, false, yes or no.
func ParseBool(s string) (bool, error) {
	word, err := OneOf("value", "true", "false", "yes", "no")(s)
	return word == "true" || word == "yes", err
}

// StringMap returns a reader of a mapping with any keys.
func (d *Decoder) StringMap(field *map[string]string) func(*yaml.Node) {
	return func(n *yaml.Node) {
		d.Pairs(n, func(key, value *yaml.Node) {
			if *field == nil {
				*field = map[string]string{}
			}
			(*field)[key.Value], _ = Scalar(d, value, func(s string) (string, error) { return s, nil })
		})
	}
}
