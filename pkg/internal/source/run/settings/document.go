package settings

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

// An Object keeps the order of its members, by which some programs rank their rules. A value is an *Object, a []any or a scalar.
type Object struct {
	keys   []string
	values map[string]any
}

func newObject() *Object { return &Object{values: map[string]any{}} }

func (o *Object) put(key string, value any) {
	if _, has := o.values[key]; !has {
		o.keys = append(o.keys, key)
	}
	o.values[key] = value
}

// Set takes a dotted key, and makes the objects on its way. A value of nil removes it.
func (o *Object) Set(key string, value any) {
	first, rest, isNested := strings.Cut(key, ".")
	inner, has := o.values[first].(*Object)
	switch {
	case !isNested && value == nil:
		o.keys = slices.DeleteFunc(o.keys, func(other string) bool { return other == key })
		delete(o.values, key)
	case !isNested:
		o.put(key, ordered(value))
	case has:
		inner.Set(rest, value)
	case value != nil:
		o.put(first, newObject())
		o.Set(key, value)
	}
}

// get takes a dotted key, and returns nil if there is none.
func (o *Object) get(key string) any {
	first, rest, isNested := strings.Cut(key, ".")
	if inner, has := o.values[first].(*Object); isNested && has {
		return inner.get(rest)
	} else if isNested {
		return nil
	}
	return o.values[first]
}

// Find returns the first scalar whose dotted key matches a glob, as text.
func (o *Object) Find(glob string) string { return o.find(glob, "") }

func (o *Object) find(glob, prefix string) (found string) {
	for _, key := range o.keys {
		switch value := o.values[key].(type) {
		case *Object:
			found = value.find(glob, prefix+key+".")
		case string, json.Number:
			if text.Selects([]string{glob}, prefix+key) {
				found = fmt.Sprint(value)
			}
		}
		if found != "" {
			break
		}
	}
	return found
}

const maxDepth = 1000

// Parse reads JSON, which may have comments, TOML or YAML. An empty text is an empty object.
func Parse(format, content string) (*Object, error) {
	var parsed any
	var err error
	switch depth := 0; {
	case strings.TrimSpace(content) == "":
		return newObject(), nil
	case strings.ContainsFunc(content, func(c rune) bool { // the parsers recurse
		switch c {
		case '[', '{':
			depth++
		case ']', '}':
			depth = max(depth-1, 0)
		}
		return depth > maxDepth
	}):
	case format == "toml":
		err = toml.Unmarshal([]byte(content), &parsed)
	case format == "yaml":
		parsed = map[string]any{}
		err = yaml.Unmarshal([]byte(content), &parsed)
	default:
		var value hujson.Value
		if value, err = hujson.Parse([]byte(content + "\n")); err == nil {
			parsed = fromJSON(value)
		}
	}
	if o, is := ordered(parsed).(*Object); is && err == nil {
		return o, nil
	}
	return nil, errMalformed
}

func fromJSON(v hujson.Value) any {
	switch v := v.Value.(type) {
	case *hujson.Object:
		o := newObject()
		for _, member := range v.Members {
			o.put(member.Name.Value.(hujson.Literal).String(), fromJSON(member.Value))
		}
		return o
	case *hujson.Array:
		items := []any{}
		for _, item := range v.Elements {
			items = append(items, fromJSON(item))
		}
		return items
	case hujson.Literal:
		switch v.Kind() {
		case '"':
			return v.String()
		case '0':
			return json.Number(v)
		case 't', 'f':
			return v.Bool()
		}
	}
	return nil
}

func ordered(value any) any {
	switch value := value.(type) {
	case map[string]any:
		o := newObject()
		for _, key := range slices.Sorted(maps.Keys(value)) {
			o.put(key, ordered(value[key]))
		}
		return o
	case map[any]any:
		plain := map[string]any{}
		for key, member := range value {
			plain[fmt.Sprint(key)] = member
		}
		return ordered(plain)
	case []any:
		return mapItems(value, ordered)
	}
	return value
}

func unordered(value any) any {
	switch value := value.(type) {
	case *Object:
		plain := map[string]any{}
		for key, member := range value.values {
			plain[key] = unordered(member)
		}
		return plain
	case []any:
		return mapItems(value, unordered)
	}
	return value
}

func mapItems(items []any, change func(any) any) []any {
	changed := make([]any, len(items))
	for i, item := range items {
		changed[i] = change(item)
	}
	return changed
}

// Encode writes it in a format.
func (o *Object) Encode(format string) (string, error) {
	var content []byte
	var err error
	switch format {
	case "toml":
		content, err = toml.Marshal(unordered(o))
	case "yaml":
		content, err = yaml.Marshal(unordered(o))
	default:
		var compact, indented bytes.Buffer
		writeJSON(&compact, o)
		err = json.Indent(&indented, compact.Bytes(), "", "  ")
		content = append(bytes.TrimSpace(indented.Bytes()), '\n')
	}
	return string(content), err
}

func writeJSON(out *bytes.Buffer, value any) {
	switch value := value.(type) {
	case *Object:
		out.WriteByte('{')
		for i, key := range value.keys {
			out.WriteString(","[:min(i, 1)])
			writeJSON(out, key)
			out.WriteByte(':')
			writeJSON(out, value.values[key])
		}
		out.WriteByte('}')
	case []any:
		out.WriteByte('[')
		for i, item := range value {
			out.WriteString(","[:min(i, 1)])
			writeJSON(out, item)
		}
		out.WriteByte(']')
	default:
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(value) // the whole is checked as it is indented
	}
}
