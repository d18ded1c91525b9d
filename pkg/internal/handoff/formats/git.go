package formats

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A gitSetting is an entry, with where it stands. The libraries that read this
// format each differ from git somewhere, and any difference can hide an entry.
type gitSetting struct {
	Entry
	bare       bool // it has no value, which means true
	start, end int  // up to the end of its last line, without the line's end
}

type gitReader struct {
	text    []byte
	at      int
	last    int // where the character that next returned began
	section string
}

func (r *gitReader) ended() bool { return r.last >= len(r.text) }

// next returns a newline for CRLF, and at the end of the text.
func (r *gitReader) next() byte {
	if r.last = r.at; r.ended() {
		return '\n'
	}
	if bytes.HasPrefix(r.text[r.at:], []byte("\r\n")) {
		r.at++
	}
	r.at++
	return r.text[r.at-1]
}

func (r *gitReader) skipLine() {
	for r.at = r.last; r.next() != '\n'; {
		continue
	}
}

func isGitSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }
func isLetter(c byte) bool   { return c|0x20 >= 'a' && c|0x20 <= 'z' }
func isKeyByte(c byte) bool  { return isLetter(c) || c >= '0' && c <= '9' || c == '-' }

// beforeNUL cuts a text where git, being C, takes it to end.
func beforeNUL(s string) string {
	s, _, _ = strings.Cut(s, "\x00")
	return s
}

// readGit returns every setting. Git stops at a bad line; this notes the first and goes on.
func readGit(text []byte) (settings []gitSetting, fault error) {
	r := &gitReader{text: text}
	if bytes.HasPrefix(text, []byte("\ufeff")) {
		r.at = len("\ufeff")
	}
	for c := r.next(); !r.ended(); c = r.next() {
		ok := true
		switch {
		case isGitSpace(c):
		case c == '#', c == ';':
			r.skipLine()
		case c == '[':
			ok = r.readSection()
		case isLetter(c):
			var s gitSetting
			if s, ok = r.readSetting(); ok {
				settings = append(settings, s)
			}
			if ok && len(s.Key) > maxKeySize {
				return settings, errors.Join(fault, errLongKey)
			}
		default:
			ok = false
		}
		if len(settings) > maxValues {
			return settings, errors.Join(fault, errTooMany)
		}
		if !ok && fault == nil {
			fault = &SyntaxError{fmt.Errorf("line %d is not git's syntax", 1+bytes.Count(text[:r.last], []byte("\n")))}
			if r.at >= len(text) {
				fault = &SyntaxError{fmt.Errorf("%w: %w", errCutShort, fault)}
			}
		}
		if !ok {
			r.skipLine()
		}
	}
	return settings, fault
}

func (r *gitReader) readSection() bool {
	c := r.next()
	start := r.last
	for isKeyByte(c) || c == '.' {
		c = r.next()
	}
	name := bytes.ToLower(r.text[start:r.last])
	if c == ']' {
		r.section = string(name) + "."
		return len(name) > 0
	}
	if !isGitSpace(c) {
		return false
	}
	for isGitSpace(c) && c != '\n' {
		c = r.next()
	}
	if c != '"' {
		return false
	}
	name = append(name, '.')
	for c = r.next(); c != '"'; c = r.next() {
		if c == '\\' {
			c = r.next()
		}
		if c == '\n' {
			return false
		}
		name = append(name, c)
	}
	r.section = string(name) + "."
	return r.next() == ']'
}

func (r *gitReader) readSetting() (s gitSetting, ok bool) {
	s.start = r.last
	c := r.next()
	for isKeyByte(c) {
		c = r.next()
	}
	s.Key = beforeNUL(r.section + strings.ToLower(string(r.text[s.start:r.last])))
	for c == ' ' || c == '\t' {
		c = r.next()
	}
	switch c {
	case '\n':
		s.Value, s.bare, ok = "true", true, true
	case '=':
		s.Value, ok = r.readValue()
	}
	s.end = r.last
	return s, ok
}

func (r *gitReader) readValue() (string, bool) {
	var value []byte
	kept, quoted := 0, false // spaces after what is kept count only if more follows
	for {
		c := r.next()
		switch {
		case c == '\n':
			return beforeNUL(string(value[:kept])), !quoted
		case !quoted && (c == '#' || c == ';'):
			r.skipLine()
			return beforeNUL(string(value[:kept])), true
		case !quoted && isGitSpace(c):
			if len(value) > 0 {
				value = append(value, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c == '\\':
			escape := strings.IndexByte("tbn\\\"\n", r.next())
			if escape < 0 {
				return "", false
			}
			value = append(value, []string{"\t", "\b", "\n", `\`, `"`, ""}[escape]...)
		default:
			value = append(value, c)
		}
		kept = len(value)
	}
}

func gitEntries(content []byte, keys Keys) (entries []Entry, err error) {
	settings, err := readGit(content)
	for _, s := range settings {
		if keys.find(s.Key).selects(s.Value) {
			entries = append(entries, s.Entry)
		}
	}
	return entries, err
}

func gitRewrite(content []byte, _ Keys, drop func(Entry) bool, baseline []byte) ([]byte, error) {
	settings, err := readGit(content)
	if err != nil {
		return nil, err
	}
	var out []byte
	from, changed, kept := 0, map[string]bool{}, map[Entry]bool{}
	for _, s := range settings {
		if !drop(s.Entry) {
			kept[s.Entry] = true
			continue
		}
		changed[s.Key] = true
		out = bytes.TrimRight(append(out, content[from:s.start]...), " \t")
		if from = s.end; len(out) == 0 || out[len(out)-1] == '\n' { // it had its line to itself
			from += bytes.IndexByte(content[from:], '\n') + 1
		}
	}
	out = append(out, content[from:]...)
	before, _ := readGit(baseline)
	for _, s := range slices.DeleteFunc(before, func(s gitSetting) bool { return !changed[s.Key] || kept[s.Entry] }) {
		out = append(out, s.text()...)
	}
	return out, nil
}

// text writes a setting under a header of its own. The first newline ends any line that was continued.
func (s gitSetting) text() string {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	dot := strings.LastIndexByte(s.Key, '.')
	header, name := s.Key[:max(dot, 0)], s.Key[dot+1:]
	if section, subsection, ok := strings.Cut(header, "."); ok {
		header = section + ` "` + quote(subsection) + `"`
	}
	if !s.bare {
		name += ` = "` + quote(s.Value) + `"`
	}
	return "\n[" + header + "]\n\t" + name + "\n"
}

// MapGit writes a config of git's anew, with no comments, from what change makes of each entry.
func MapGit(content []byte, change func(Entry) (_ Entry, keep bool)) (out string, err error) {
	settings, err := readGit(content)
	var written strings.Builder
	for _, s := range settings {
		var keep bool
		if s.Entry, keep = change(s.Entry); keep {
			written.WriteString(s.text()[1:])
		}
	}
	return written.String(), err
}
