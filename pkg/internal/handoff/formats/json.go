package formats

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
)

// Some parsers end a comment at a lone CR, and some do not. Either reading can hide an
// entry from the other. The library itself refuses Unicode's line ends there.
var oddLineEnd = regexp.MustCompile(`//[^\n]*\r[^\r\n]`)

func hasOddLineEnd(root *hujson.Value) bool {
	for v := range root.All() {
		var inner hujson.Extra
		switch v := v.Value.(type) {
		case *hujson.Object:
			inner = v.AfterExtra
		case *hujson.Array:
			inner = v.AfterExtra
		}
		if slices.ContainsFunc([]hujson.Extra{v.BeforeExtra, v.AfterExtra, inner}, func(e hujson.Extra) bool { return len(e) > 2 && oddLineEnd.Match(e) }) {
			return true
		}
	}
	return false
}

// readJSON takes comments and trailing commas. A file with no value is an empty object.
func readJSON(content []byte) (hujson.Value, error) {
	if !utf8.Valid(content) { // each program makes something else of such bytes
		return hujson.Value{}, errors.New("it is not valid UTF-8")
	}
	text := strings.TrimPrefix(string(content), "\ufeff")
	if strings.Count(text, "[")+strings.Count(text, "{") > maxValues { // which bounds the parser's depth
		return hujson.Value{}, errTooMany
	}
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	root, err := hujson.Parse([]byte(text))
	if err != nil {
		var other error
		if root, other = hujson.Parse([]byte(text + "{}\n")); other != nil {
			return root, fmt.Errorf("it is not valid JSON: %.200s", strings.TrimPrefix(err.Error(), "hujson: "))
		}
	}
	if hasOddLineEnd(&root) {
		return root, errors.New("a comment holds a line end that programs read differently")
	}
	return root, nil
}

func nameOf(member *hujson.ObjectMember) string { return member.Name.Value.(hujson.Literal).String() }

// canonical writes a value the same way however it was spaced, escaped or ordered.
// A repeated key stays repeated, since programs differ in which one they take.
func canonical(out *bytes.Buffer, v hujson.ValueTrimmed) {
	switch v := v.(type) {
	case *hujson.Object:
		type member struct {
			name  string
			value hujson.ValueTrimmed
		}
		var members []member
		for i := range v.Members {
			members = append(members, member{nameOf(&v.Members[i]), v.Members[i].Value.Value})
		}
		slices.SortStableFunc(members, func(a, b member) int { return cmp.Compare(a.name, b.name) })
		writeList(out, "{}", len(members), func(i int) {
			writeString(out, members[i].name)
			out.WriteByte(':')
			canonical(out, members[i].value)
		})
	case *hujson.Array:
		writeList(out, "[]", len(v.Elements), func(i int) { canonical(out, v.Elements[i].Value) })
	case hujson.Literal:
		if v.Kind() == '"' {
			writeString(out, v.String())
		} else {
			out.Write(v)
		}
	}
}

func writeList(out *bytes.Buffer, brackets string, length int, item func(int)) {
	out.WriteByte(brackets[0])
	for i := range length {
		if i > 0 {
			out.WriteByte(',')
		}
		item(i)
	}
	out.WriteByte(brackets[1])
}

func writeString(out *bytes.Buffer, s string) {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // a string cannot fail
	out.Truncate(out.Len() - 1)
}

// A jsonWalk visits the entries of a tree. Each item of a list is an entry of
// its own, so that a shorter or reordered list has gained nothing.
type jsonWalk struct {
	keys    Keys
	keep    func(Entry) bool // false removes the entry from the tree
	values  int
	err     error
	members map[*hujson.Value]map[string]*hujson.Value // of the baseline's objects
}

// walk returns whether to keep the value. Its base is the value in the same place in a baseline, or nil.
func (w *jsonWalk) walk(key string, v, base *hujson.Value, depth int) bool {
	switch w.values++; {
	case w.values > maxValues:
		w.err = errTooMany
	case len(key) > maxKeySize:
		w.err = errLongKey
	case depth > maxDepth:
		w.err = fmt.Errorf("it is nested past the limit of %d levels", maxDepth)
	}
	if w.err != nil {
		return true
	}
	selector := w.keys.find(key)
	if _, isObject := v.Value.(*hujson.Object); depth == 0 || isObject && selector != nil && selector.Glob == "*" && w.keys.nameMembersOf(key) {
		selector = nil
	}
	if list, isList := v.Value.(*hujson.Array); isList && (selector == nil || !isCommandLine(list)) {
		before := len(list.Elements)
		list.Elements = filter(list.Elements, &list.AfterExtra, func(v *hujson.Value) *hujson.Extra { return &v.BeforeExtra }, func(item *hujson.Value) bool {
			if selector != nil {
				return w.entry(selector, key, item)
			}
			return w.walk(key, item, nil, depth+1)
		})
		if len(list.Elements) < before && selector != nil {
			putBack(list, base)
		}
		return true
	}
	if selector != nil {
		keep := w.entry(selector, key, v)
		if !keep && base != nil {
			v.Value = base.Value
		}
		return keep || base != nil
	}
	if object, ok := v.Value.(*hujson.Object); ok {
		before := w.membersOf(base)
		object.Members = filter(object.Members, &object.AfterExtra, func(m *hujson.ObjectMember) *hujson.Extra { return &m.Name.BeforeExtra }, func(member *hujson.ObjectMember) bool {
			name := nameOf(member)
			return w.walk(strings.TrimPrefix(key+"."+name, "."), &member.Value, before[name], depth+1)
		})
	}
	return true
}

// isCommandLine reports whether a list holds plain values. Their order may
// matter, so they are one entry.
func isCommandLine(list *hujson.Array) bool {
	return slices.ContainsFunc(list.Elements, func(item hujson.Value) bool { return item.Value.Kind() != '{' })
}

// filter hands the comments ahead of an item that goes to the next, or to the list's end. They may be about the one before.
func filter[T any](list []T, end *hujson.Extra, ahead func(*T) *hujson.Extra, keep func(*T) bool) []T {
	kept, comments := list[:0], hujson.Extra(nil)
	handOn := func(to *hujson.Extra) {
		if len(comments) > 0 {
			rest, _ := bytes.CutPrefix(bytes.TrimLeft(*to, " \t\r"), []byte("\n"))
			*to, comments = append(comments, rest...), nil
		}
	}
	for i := range list {
		if extra := ahead(&list[i]); keep(&list[i]) {
			handOn(extra)
			kept = append(kept, list[i])
		} else if text := bytes.TrimRight(*extra, " \t"); len(bytes.TrimSpace(text)) > 0 {
			comments = append(comments, text...)
		}
	}
	handOn(end)
	return kept
}

func (w *jsonWalk) entry(selector *Key, key string, v *hujson.Value) bool {
	value := canonicalText(v)
	return !selector.selects(value) || w.keep(Entry{key, value})
}

func canonicalText(v *hujson.Value) string {
	var out bytes.Buffer
	canonical(&out, v.Value)
	return out.String()
}

// membersOf returns the first member with each name, or nil for what is no object.
func (w *jsonWalk) membersOf(v *hujson.Value) map[string]*hujson.Value {
	if v == nil {
		return nil
	}
	if object, ok := v.Value.(*hujson.Object); ok && w.members[v] == nil {
		w.members[v] = map[string]*hujson.Value{}
		for i := range slices.Backward(object.Members) {
			w.members[v][nameOf(&object.Members[i])] = &object.Members[i].Value
		}
	}
	return w.members[v]
}

// putBack adds the items of a baseline's list that a list lacks.
func putBack(list *hujson.Array, base *hujson.Value) {
	if base == nil {
		return
	}
	present := map[string]bool{}
	for i := range list.Elements {
		present[canonicalText(&list.Elements[i])] = true
	}
	if before, ok := base.Value.(*hujson.Array); ok {
		for i := range before.Elements {
			if !present[canonicalText(&before.Elements[i])] {
				list.Elements = append(list.Elements, before.Elements[i])
			}
		}
	}
}

func jsonEntries(content []byte, keys Keys) (entries []Entry, err error) {
	root, err := readJSON(content)
	if err != nil {
		return nil, err
	}
	w := jsonWalk{keys: keys, keep: func(e Entry) bool {
		entries = append(entries, e)
		return true
	}}
	w.walk("", &root, nil, 0)
	return entries, w.err
}

func jsonRewrite(content []byte, keys Keys, drop func(Entry) bool, baseline []byte) ([]byte, error) {
	root, err1 := readJSON(content)
	base, err2 := readJSON(baseline)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	standard := root.IsStandard()
	w := jsonWalk{keys: keys, keep: func(e Entry) bool { return !drop(e) }, members: map[*hujson.Value]map[string]*hujson.Value{}}
	if w.walk("", &root, &base, 0); standard {
		root.Standardize() // a removal can leave a trailing comma
	}
	if bom := []byte("\ufeff"); bytes.HasPrefix(content, bom) {
		return append(bom, root.Pack()...), w.err
	}
	return root.Pack(), w.err
}
