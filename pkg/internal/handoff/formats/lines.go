package formats

import (
	"bytes"
	"strings"
)

// byLine makes a format whose every line is an entry, or else has an empty key.
func byLine(ends string, read func(line string) Entry) *Format {
	each := func(content []byte, visit func(line []byte, e Entry)) {
		for len(content) > 0 {
			end := bytes.IndexAny(content, ends) + 1
			if end == 0 {
				end = len(content)
			} else if bytes.HasPrefix(content[end-1:], []byte("\r\n")) {
				end++
			}
			visit(content[:end], read(strings.TrimSpace(string(content[:end]))))
			content = content[end:]
		}
	}
	entries := func(content []byte, keys Keys) (entries []Entry, _ error) {
		each(content, func(_ []byte, e Entry) {
			if e.Key != "" && len(entries) <= maxValues && keys.find(e.Key).selects(e.Value) {
				entries = append(entries, e)
			}
		})
		if len(entries) > maxValues {
			return nil, errTooMany
		}
		return entries, nil
	}
	rewrite := func(content []byte, keys Keys, drop func(Entry) bool, baseline []byte) (kept []byte, _ error) {
		present, before := map[Entry]bool{}, map[string][]byte{}
		each(content, func(_ []byte, e Entry) { present[e] = true })
		each(baseline, func(line []byte, e Entry) {
			if !present[e] && keys.find(e.Key).selects(e.Value) {
				before[e.Key] = append(append(before[e.Key], bytes.TrimSuffix(line, []byte("\n"))...), '\n')
			}
		})
		each(content, func(line []byte, e Entry) {
			if drop(e) { // what it has replaced comes back
				line, before[e.Key] = before[e.Key], nil
			}
			kept = append(kept, line...)
		})
		if len(bytes.TrimSpace(kept)) == 0 {
			return baseline, nil
		}
		return kept, nil
	}
	return &Format{entries, rewrite}
}

// wordEntry takes the first word for the key, as in a list of steps.
func wordEntry(line string) Entry {
	end := min(strings.IndexAny(line+" ", " \t\r"), maxKeySize)
	return Entry{line[:end], strings.TrimSpace(line[end:])}
}

// settingEntry reads key=value. Quotes and escapes stay, so that a key which has any matches only a glob.
func settingEntry(line string) Entry {
	if line = strings.TrimPrefix(line, "\ufeff"); strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
		return Entry{}
	}
	key, value, _ := strings.Cut(line, "=")
	return Entry{strings.TrimSpace(key[:min(len(key), maxKeySize)]), strings.TrimSpace(value)}
}
