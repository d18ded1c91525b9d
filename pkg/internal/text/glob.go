package text

import "strings"

// MatchGlob differs from path.Match, for which a * stops at a slash.
func MatchGlob(glob, s string) bool {
	prefix, rest, wild := strings.Cut(glob, "*")
	s, ok := strings.CutPrefix(s, prefix)
	if !wild || !ok {
		return ok && s == ""
	}
	for {
		part, later, more := strings.Cut(rest, "*")
		if !more {
			return strings.HasSuffix(s, part)
		}
		if _, s, ok = strings.Cut(s, part); !ok {
			return false
		}
		rest = later
	}
}

// Selects reports whether the last of some globs to match a text, in any case, is one with no ! before it.
func Selects(globs []string, s string) (selected bool) {
	s = strings.ToLower(s)
	for _, glob := range globs {
		if plain, negated := strings.CutPrefix(glob, "!"); MatchGlob(strings.ToLower(plain), s) {
			selected = !negated
		}
	}
	return selected
}
