package policy

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/unicode/norm"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

// WebSocket stands in a rule, and in a Request, for a GET that asks to become one.
const WebSocket = "WEBSOCKET"

// A Request is what rules are matched against.
type Request struct {
	Method string
	Path   string // as NormalPath returns it
	// Loose lets a last /* stand for escaped slashes too, as it does below a base URL.
	Loose bool
}

// Matches reports whether one of some rules allows the request.
func (r Request) Matches(rules []string) bool {
	given := strings.Split(r.Path, "/")
	return slices.ContainsFunc(rules, func(rule string) bool {
		methods, pattern, _ := strings.Cut(rule, " ")
		return slices.ContainsFunc(strings.Split(methods, ","), func(listed string) bool {
			return listed == r.Method || listed == "GET" && r.Method == http.MethodHead || listed == "*" && slices.Contains(usualMethods, r.Method)
		}) && matchPath(pattern, given, r.Loose)
	})
}

// Rule returns the narrowest that allows the request, or "" if there can be none.
func (r Request) Rule() string {
	rule, err := parseRequestRule(r.Method + " " + strings.ReplaceAll(r.Path, "*", "%2A"))
	if err != nil || !r.Matches([]string{rule}) {
		return ""
	}
	return rule
}

// Allows reports whether a request below the base URL may be forwarded. The path is one that NormalPath has returned.
func (c *Credential) Allows(method, path string) bool { return c.Takes(Request{method, path, true}) }

// Takes reports whether a request may be forwarded with the secret.
func (c *Credential) Takes(r Request) bool {
	base := c.Path()
	return (r.Path == base || strings.HasPrefix(r.Path, base+"/")) && r.Matches(c.Allow)
}

// Takes reports whether a request may be forwarded with no secret.
func (s *Service) Takes(r Request) bool {
	return r.Matches(s.Requests) ||
		s.Reads && (r.Matches([]string{"GET /*"}) || strings.HasSuffix(r.Path, GitFetch) && r.Matches([]string{"POST /*"}))
}

// IsGitFetch reports whether the request is one of the two with which git fetches.
func (r Request) IsGitFetch() bool {
	return r.Method == http.MethodGet && strings.HasSuffix(r.Path, "/info/refs") || r.Method == http.MethodPost && strings.HasSuffix(r.Path, GitFetch)
}

// GitFetch ends the path to which git posts what it wants to fetch.
const GitFetch = "/git-upload-pack"

// usualMethods are what * stands for. TRACE would return the secret, and COPY and MOVE name a second path.
var usualMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

func matchPath(pattern string, given []string, loose bool) bool {
	pattern, anyDepth := strings.CutSuffix(pattern, "/*")
	wanted := strings.Split(pattern, "/")
	if anyDepth {
		if len(given) <= len(wanted) || !loose && slices.ContainsFunc(given[len(wanted):], hidesSlash) {
			return false
		}
		given = given[:len(wanted)]
	}
	return slices.EqualFunc(wanted, given, matchSegment)
}

// scopedPackage is how npm spells @scope/name.
var scopedPackage = regexp.MustCompile(`^(@|%40)[\w.~-]+%2F[\w.~-]+$`)

func hidesSlash(segment string) bool {
	return strings.Contains(segment, "%") && strings.ContainsAny(norm.NFKC.String(unescape(segment)), `/\`) && !scopedPackage.MatchString(segment)
}

func matchSegment(pattern, segment string) bool {
	text := unescape(segment)
	if !strings.Contains(pattern, "*") {
		return unescape(pattern) == text
	}
	parts := strings.Split(pattern, "*")
	for i, part := range parts {
		parts[i] = unescape(part)
	}
	return text != "" && !strings.ContainsAny(norm.NFKC.String(text), separators) && matchStars(parts, text)
}

// matchStars takes a pattern that has been split at its stars.
func matchStars(parts []string, text string) bool {
	if len(parts) == 1 {
		return parts[0] == text
	}
	rest, matches := strings.CutPrefix(text, parts[0])
	for _, part := range parts[1 : len(parts)-1] {
		if matches {
			_, rest, matches = strings.Cut(rest, part)
		}
	}
	return matches && strings.HasSuffix(rest, parts[len(parts)-1])
}

// mayBeBelow reports whether a rule can match below an upstream's path.
func mayBeBelow(rule, base string) bool {
	_, pattern, _ := strings.Cut(rule, " ")
	wanted, given := strings.Split(pattern, "/"), strings.Split(base, "/")
	return matchPath(pattern, append(given, ""), true) || len(wanted) >= len(given) && slices.EqualFunc(wanted[:len(given)], given, matchSegment)
}

func (d *decoder) requestRules(n *yaml.Node) []string { return d.words(n, "rules", parseRequestRule) }

var (
	requestRule  = regexp.MustCompile(`^([A-Za-z*][A-Za-z*,|\s]*)\s(/\S*)$`)
	otherMethods = []string{"*", "PROPFIND", "PROPPATCH", "MKCOL", "LOCK", "UNLOCK", "REPORT", "QUERY", WebSocket}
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
