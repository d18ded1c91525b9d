package formats

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// A statement is a table's header or a setting, with the whole of its lines.
type statement struct {
	key        string // joined with dots, as an Entry's is
	id, table  string // tell apart the items of an array of tables; a header's are the same
	start, end int
}

func statementsOf(content []byte) (all []statement, err error) {
	var p unstable.Parser
	skipped := len(content) - len(bytes.TrimPrefix(content, []byte("\ufeff")))
	p.Reset(content[skipped:])
	var table statement
	items := map[string]int{}
	for p.NextExpression() {
		node, s := p.Expression(), statement{}
		if node.Kind == unstable.KeyValue {
			s = table
		}
		span := node.Raw
		for keys := node.Key(); keys.Next(); {
			name := string(keys.Node().Data)
			s.key, s.id = strings.TrimPrefix(s.key+"."+name, "."), fmt.Sprintf("%s%q", s.id, name)
			if node.Kind == unstable.ArrayTable && keys.IsLast() {
				items[s.id]++
			}
			if s.id += fmt.Sprint(items[s.id]); node.Kind != unstable.KeyValue {
				span = keys.Node().Raw
			}
		}
		from, to := skipped+int(span.Offset), skipped+int(span.Offset+span.Length)
		s.start, s.end = max(skipped, bytes.LastIndexByte(content[:from], '\n')+1), len(content)
		if rest := bytes.IndexByte(content[to:], '\n'); rest >= 0 {
			s.end = to + rest + 1
		}
		if node.Kind != unstable.KeyValue {
			s.table = s.id
			table = s
		}
		all = append(all, s)
	}
	return all, p.Error()
}

func (s statement) text(of []byte) []byte {
	return append(slices.Clip(bytes.TrimSuffix(of[s.start:s.end], []byte("\n"))), '\n')
}

// tomlRewrite gives each key that has an unwanted entry the lines that the baseline has for it. All other lines stay.
func tomlRewrite(content []byte, keys Keys, drop func(Entry) bool, baseline []byte) (out []byte, _ error) {
	entries, err1 := tomlEntries(content, keys)
	now, err2 := statementsOf(content)
	before, err3 := statementsOf(baseline)
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	unwanted, above := map[string]bool{}, map[string]bool{}
	for _, e := range entries {
		for _, outer := range outerKeys(e.Key) {
			above[outer] = above[outer] || drop(e)
		}
		unwanted[e.Key] = unwanted[e.Key] || drop(e)
	}
	isAffected := func(s statement) bool {
		return s.id != s.table && above[s.key] || slices.ContainsFunc(outerKeys(s.key), func(key string) bool { return unwanted[key] })
	}
	present, earlier := map[string]bool{"": true}, map[string]statement{}
	for _, s := range now {
		present[s.id] = true
	}
	// What is missing goes back after what it followed, and a missing table at the end.
	following, last, missingTables := map[string][]byte{}, "", []byte(nil)
	for _, s := range before {
		switch earlier[s.id] = s; {
		case present[s.id]:
			last = s.id
		case !isAffected(s):
		case present[s.table]:
			following[last] = append(following[last], s.text(baseline)...)
		default:
			if header, unwritten := earlier[s.table]; unwritten && s.id != s.table {
				missingTables = append(missingTables, header.text(baseline)...)
			}
			delete(earlier, s.table)
			missingTables = append(missingTables, s.text(baseline)...)
		}
	}

	from := len(content) - len(bytes.TrimPrefix(content, []byte("\ufeff")))
	out = append(append(out, content[:from]...), following[""]...)
	for _, s := range now {
		out, from = append(out, content[from:s.start]...), s.end
		if old, had := earlier[s.id]; !isAffected(s) {
			out = append(out, s.text(content)...)
		} else if had {
			out = append(out, old.text(baseline)...)
		}
		out = append(out, following[s.id]...)
	}
	if out = append(out, content[from:]...); len(missingTables) > 0 {
		out = append(append(bytes.TrimRight(out, "\r\n"), "\n\n"...), missingTables...)
	}
	return out, nil
}

// outerKeys returns a key, and each that it begins with up to a dot.
func outerKeys(key string) (keys []string) {
	for at := len(key); at > 0; at = strings.LastIndexByte(key[:at], '.') {
		keys = append(keys, key[:at])
	}
	return keys
}
