package secret

import (
	"slices"
	"strings"
	"unicode"
)

// A Print finds a known secret in a text. It has the secret's length and 32 bits of a hash, and so does not give it away.
type Print uint64

// Shorter values would be found everywhere.
const minPrinted, hashBase = 6, 16777619

// PrintOf returns 0 for a value that is too short.
func PrintOf(value string) Print {
	var hash uint32
	for _, c := range []byte(value) {
		hash = hash*hashBase + uint32(c)
	}
	if len(value) < minPrinted {
		return 0
	}
	return Print(len(value))<<32 | Print(hash)
}

func (p Print) find(text string, found func(start, end int)) {
	length, hash, leaving := int(p>>32), uint32(0), uint32(1)
	for i := 0; i < len(text) && length > 0; i++ {
		if hash = hash*hashBase + uint32(text[i]); i < length {
			leaving *= hashBase
		} else {
			hash -= leaving * uint32(text[i-length])
		}
		if i+1 >= length && hash == uint32(p) {
			found(i+1-length, i+1)
		}
	}
}

// MaskArguments takes a command's arguments as the kernel has them, each ending in NUL. It withholds more than Mask does,
// since a log outlasts a command and nothing has to run what is left. If they were cut, it drops the word that is not whole.
func MaskArguments(raw string, isCut bool, known []Print) []string {
	if isCut {
		raw = raw[:strings.LastIndexAny(raw, "\x00 \t\n")+1]
	}
	raw = strings.TrimSuffix(raw, "\x00")
	line, hidden := strings.ReplaceAll(raw, "\x00", " "), make([]bool, len(raw))
	hide := func(start, end int) {
		for i := start; i < end; i++ {
			hidden[i] = raw[i] != 0
		}
	}
	for start, end, found := next(line, 0); found; start, end, found = next(line, end) {
		hide(start, end)
	}
	for _, p := range known {
		p.find(raw, hide)
	}
	for at := 0; at < len(raw); at++ {
		after := span(raw, at, isWordRune)
		if after > at && looksLikeKey(raw[at:after]) {
			hide(at, span(raw, at, func(c rune) bool { return isWordRune(c) || strings.ContainsRune("+/=.", c) && raw[max(at, 1)-1] != '/' }))
		} else if after > at {
			hide(valueAfter(raw, at, after))
		}
		at = after
	}
	var masked strings.Builder
	for i := range len(raw) {
		if !hidden[i] {
			masked.WriteByte(raw[i])
		} else if i == 0 || !hidden[i-1] {
			masked.WriteString(Withheld)
		}
	}
	return strings.Split(masked.String(), "\x00")
}

// looksLikeKey cannot tell a key in hexadecimal from a commit's ID.
func looksLikeKey(word string) bool {
	return LooksRandom(word) || len(word) >= 32 && strings.Trim(word, "0123456789abcdefABCDEF-") == "" && strings.ContainsFunc(word, unicode.IsDigit) || strings.HasPrefix(word, tokenPrefix)
}

// valueAfter returns where the value is that a word names as a secret, however plain it looks. The span may be empty.
func valueAfter(raw string, at, after int) (start, end int) {
	isGap := func(c rune) bool { return isBlank(c) || c == 0 }
	word, before := raw[at:after], raw[max(at-120, 0):at]
	start = span(raw, after, isQuote)
	if start == len(raw) {
		return 0, 0
	}
	isHeader := raw[start] == ':' && !strings.HasPrefix(raw[start:], "://")
	switch {
	case word == "-p" && isGap(rune(raw[start])) && strings.Contains(before, "login"), word == "-a" && strings.Contains(before, "redis-cli"):
	case raw[start] != '=' && !isHeader && (!isGap(rune(raw[start])) || word[0] != '-' && !strings.Contains(before, "set")), strings.HasSuffix(word, "stdin"), !IsName(word):
		return 0, 0
	}
	opening := span(raw, start+1, isBlank)
	start = span(raw, opening, isQuote)
	switch isWhole := opening == after+1 && (raw[after] == 0 || at == 0 || raw[at-1] == 0); {
	case start > opening:
		end = span(raw, start, func(c rune) bool { return c != rune(raw[opening]) && c != 0 })
	case isHeader:
		end = span(raw, start, func(c rune) bool { return !isQuote(c) && !slices.Contains([]rune{0, '\n'}, c) })
	case isWhole && !strings.ContainsAny(raw[at:span(raw, start, func(c rune) bool { return c != 0 })], ";|\n"): // an argument of its own
		end = span(raw, start, func(c rune) bool { return c != 0 })
	default:
		end = span(raw, start, func(c rune) bool { return c > ' ' && !strings.ContainsRune("\"';&|", c) })
	}
	if start < end && (raw[start] == '$' || raw[start] == '-') { // a variable, or the next flag
		return 0, 0
	}
	return start, end
}
