package policy

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/unicode/norm"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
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

// isDotted also takes what Windows reads as dots alone.
func isDotted(segment string) bool {
	segment = strings.TrimRight(segment, " ")
	return segment == "." || segment == ".."
}

func unescape(s string) string {
	plain, _ := url.PathUnescape(s) // NormalPath has tried it
	return plain
}

// Allows reports whether a request may be forwarded. The path is one that NormalPath has returned.
func (c *Credential) Allows(method, path string) bool {
	if base := c.Path(); path != base && !strings.HasPrefix(path, base+"/") {
		return false
	}
	return slices.ContainsFunc(c.Allow, func(rule string) bool {
		methods, pattern, _ := strings.Cut(rule, " ")
		return slices.ContainsFunc(strings.Split(methods, ","), func(listed string) bool {
			return listed == method || listed == "GET" && method == "HEAD" || listed == "*" && slices.Contains(usualMethods, method)
		}) && matchPath(pattern, path)
	})
}

// usualMethods are what * stands for. TRACE would return the secret, and COPY and MOVE name a second path.
var usualMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

func matchPath(pattern, path string) bool {
	pattern, anyDepth := strings.CutSuffix(pattern, "/*")
	wanted, given := strings.Split(pattern, "/"), strings.Split(path, "/")
	if anyDepth && len(given) > len(wanted) {
		given = given[:len(wanted)]
	} else if anyDepth {
		return false
	}
	return slices.EqualFunc(wanted, given, matchSegment)
}

func matchSegment(pattern, segment string) bool {
	parts, rest := strings.Split(pattern, "*"), unescape(segment)
	if len(parts) == 1 {
		return unescape(pattern) == rest
	} else if rest == "" || strings.ContainsAny(norm.NFKC.String(rest), separators) {
		return false
	}
	rest, matches := strings.CutPrefix(rest, unescape(parts[0]))
	for _, part := range parts[1 : len(parts)-1] {
		if matches {
			_, rest, matches = strings.Cut(rest, unescape(part))
		}
	}
	return matches && strings.HasSuffix(rest, unescape(parts[len(parts)-1]))
}

// mayBeBelow reports whether a rule can match below an upstream's path.
func mayBeBelow(rule, base string) bool {
	_, pattern, _ := strings.Cut(rule, " ")
	wanted, given := strings.Split(pattern, "/"), strings.Split(base, "/")
	return matchPath(pattern, base+"/") || len(wanted) >= len(given) && slices.EqualFunc(wanted[:len(given)], given, matchSegment)
}

func (d *decoder) requestRules(n *yaml.Node) (rules []string) {
	if len(yamlfile.Items(n)) > maxRequestRules {
		d.Failf(n, "the credential is over the limit of %d rules", maxRequestRules)
		return nil
	}
	for _, item := range yamlfile.Items(n) {
		if yamlfile.IsNull(item) {
			continue
		}
		if rule, ok := yamlfile.Scalar(d, item, parseRequestRule); ok && !slices.Contains(rules, rule) {
			rules = append(rules, rule)
		}
	}
	return rules
}

var (
	requestRule  = regexp.MustCompile(`^([A-Za-z*][A-Za-z*,|\s]*)\s(/\S*)$`)
	otherMethods = []string{"*", "PROPFIND", "PROPPATCH", "MKCOL", "LOCK", "UNLOCK", "REPORT", "QUERY"}
)

func parseRequestRule(s string) (string, error) {
	parts := requestRule.FindStringSubmatch(s)
	switch {
	case parts == nil || len(s) > 512:
		return "", fmt.Errorf(`%s is not a method and a path (write it like "POST /v1/messages", or "* /*" for every request)`, quote(s))
	case strings.ContainsAny(s, "?#"):
		return "", fmt.Errorf("%s has a query, and only the path is judged (remove it)", quote(s))
	case strings.ContainsAny(s, "{}"):
		return "", fmt.Errorf("%s has a placeholder (write * for one segment)", quote(s))
	}
	methods := strings.FieldsFunc(strings.ToUpper(parts[1]), func(c rune) bool { return c == ',' || c == '|' || unicode.IsSpace(c) })
	for _, method := range methods {
		if _, err := yamlfile.OneOf("method", slices.Concat(usualMethods, otherMethods)...)(method); err != nil {
			return "", err
		}
	}
	pattern, err := NormalPath(parts[2])
	if err != nil {
		return "", fmt.Errorf("the path in %s %w", quote(s), err)
	}
	if strings.HasSuffix(pattern, "/**") {
		pattern = strings.TrimSuffix(pattern, "*")
	}
	if strings.Contains(pattern, "**") {
		return "", fmt.Errorf("%s has ** before its end (* is one segment, and a last /* is all below)", quote(s))
	}
	return strings.Join(methods, ",") + " " + pattern, nil
}
