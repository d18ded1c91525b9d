package project

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"gopkg.in/ini.v1"
)

// A tree is a file of nested settings.
type tree struct {
	file
	root any
}

// all returns the strings at a path of keys, in which * is any key and lists are looked through.
func (t tree) all(path ...string) (found []setting) {
	for _, node := range t.nodes(path...) {
		if value, is := node.root.(string); is {
			found = append(found, t.setting(value))
		}
	}
	return found
}

func (t tree) one(path ...string) setting { return first(t.all(path...)...) }

func (t tree) nodes(path ...string) (found []tree) {
	switch node := t.root.(type) {
	case []any:
		for _, item := range node {
			found = append(found, tree{t.file, item}.nodes(path...)...)
		}
		return found
	case map[string]any:
		if len(path) > 0 && path[0] == "*" {
			for _, key := range slices.Sorted(maps.Keys(node)) {
				found = append(found, tree{t.file, node[key]}.nodes(path[1:]...)...)
			}
			return found
		} else if len(path) > 0 {
			return tree{t.file, node[path[0]]}.nodes(path[1:]...)
		}
	}
	if len(path) > 0 || t.root == nil {
		return nil
	}
	return []tree{t}
}

func (t tree) isTrue(key string) bool {
	object, _ := t.root.(map[string]any)
	return object[key] == true
}

func (r *reader) toml(path string) tree {
	f, root := r.read(path), map[string]any{}
	if strings.Count(f.text, "[")+strings.Count(f.text, "{") > maxNesting {
		r.draft.Flagf("%s is passed over: it is over the limit of %d tables and lists", f.name, maxNesting)
	} else if err := toml.Unmarshal([]byte(f.text), &root); err != nil {
		line := 0
		if at := (*toml.DecodeError)(nil); errors.As(err, &at) {
			line, _ = at.Position()
		}
		r.malformed(f, "TOML", line)
	}
	return tree{f, root}
}

func (r *reader) json(path string) tree {
	t := tree{file: r.read(path)}
	if err := json.Unmarshal([]byte(cmp.Or(strings.TrimSpace(t.text), "{}")), &t.root); err != nil {
		line := 0
		if at := (*json.SyntaxError)(nil); errors.As(err, &at) {
			line = 1 + strings.Count(t.text[:min(int(at.Offset), len(t.text))], "\n")
		}
		r.malformed(t.file, "JSON", line)
	}
	return t
}

// ini returns sections, the first of which is named "". Keys are in lower case.
func (r *reader) ini(path string, options ini.LoadOptions) tree {
	f, root := r.read(path), map[string]any{}
	options.SkipUnrecognizableLines, options.InsensitiveKeys, options.IgnoreContinuation, options.SpaceBeforeInlineComment = true, true, true, true
	parsed, err := ini.LoadSources(options, []byte(f.text))
	if err != nil {
		r.malformed(f, "INI", 0)
		return tree{f, root}
	}
	for _, section := range parsed.Sections() {
		keys := map[string]any{}
		for _, key := range section.Keys() {
			keys[strings.ReplaceAll(key.Name(), "_", "-")] = key.Value()
		}
		root[strings.TrimPrefix(section.Name(), ini.DefaultSection)] = keys
	}
	return tree{f, root}
}

func (t tree) keys(path ...string) (keys []string) {
	for _, node := range t.nodes(path...) {
		object, _ := node.root.(map[string]any)
		keys = append(keys, slices.Sorted(maps.Keys(object))...)
	}
	return keys
}
