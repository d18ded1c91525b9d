package policy

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

var (
	escapeOrOdd  = regexp.MustCompile(`%[0-9A-Fa-f]{2}|[^A-Za-z0-9._~!$&'()*+,;=:@/-]`)
	unreserved   = regexp.MustCompile(`^[A-Za-z0-9._~-]$`)
	doubleEscape = regexp.MustCompile(`(?i)%(25|2e|2f|5c|3b|00|u[0-9a-f]{4})`)
	slashes      = regexp.MustCompile(`//+`)
)

// separators end a segment for one server or another, even when they come escaped.
const separators = `/\;?#`

// NormalPath returns a request's path as it is judged and sent: escaped only where it must be, in
// upper case, and with no empty segment but the last. It refuses one that could climb out of a folder
// on any server. The error is a phrase that follows "the path".
func NormalPath(escaped string) (string, error) {
	if isPlain(escaped) {
		return escaped, nil
	}
	decoded, err := url.PathUnescape(escaped)
	switch folded := norm.NFKC.String(decoded); {
	case err != nil:
		return "", errors.New("has a % that begins no escape")
	case !strings.HasPrefix(escaped, "/"):
		return "", errors.New("does not begin with a slash")
	case !utf8.ValidString(decoded) || strings.ContainsFunc(decoded, unicode.IsControl):
		return "", errors.New("has a control character, or is not UTF-8")
	case doubleEscape.MatchString(folded):
		return "", errors.New("is escaped twice")
	case slices.ContainsFunc(strings.FieldsFunc(folded, func(c rune) bool { return strings.ContainsRune(separators, c) }), isDotted):
		return "", errors.New("has a . or .. segment")
	}
	return escapeOrOdd.ReplaceAllStringFunc(slashes.ReplaceAllString(escaped, "/"), func(part string) string {
		if part[0] != '%' {
			return url.PathEscape(part)
		} else if plain := unescape(part); unreserved.MatchString(plain) {
			return plain
		}
		return strings.ToUpper(part)
	}), nil
}

// isPlain is true of most paths, which are normal as they stand.
func isPlain(path string) bool {
	isOdd := func(c rune) bool {
		return (c|0x20 < 'a' || c|0x20 > 'z') && (c < '-' || c > '9') && c != '_' && c != '@' && c != '+'
	}
	return strings.HasPrefix(path, "/") && !strings.ContainsFunc(path, isOdd) && !strings.Contains(path, "//") && !strings.Contains(path, "/.")
}

// isDotted also takes what Windows reads as dots alone.
func isDotted(segment string) bool {
	segment = strings.TrimRight(segment, " ")
	return segment == "." || segment == ".."
}

func unescape(s string) string {
	plain, _ := url.PathUnescape(s) // NormalPath has tried it
	return plain
}
