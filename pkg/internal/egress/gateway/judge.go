package gateway

import (
	"cmp"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A refusal's text is for the agent, and quotes nothing that the agent chose.
type refusal struct {
	reason event.Reason
	text   string
}

func (r *refusal) Error() string { return r.text }

func refuse(reason event.Reason, format string, args ...any) *refusal {
	return &refusal{reason, fmt.Sprintf(format, args...)}
}

// challenge is no refusal: git and others send a password only once they are asked for it.
var challenge = refuse("", "send this task's token as the password")

const maxHeaders = 128

func linesOf(header http.Header) (lines int) {
	for _, values := range header {
		lines += len(values)
	}
	return lines
}

var ownHosts = []string{OnLoopback.String(), OverLink.String(), fmt.Sprint("localhost:", OnLoopback.Port())}

// judge fills in where a request goes, as far as it gets.
func (x *exchange) judge(r *http.Request, routes map[string]*route) *refusal {
	target, query, _ := strings.Cut(r.RequestURI, "?")
	name, rest, _ := strings.Cut(strings.TrimLeft(target, "/"), "/")
	x.method, x.path = r.Method, r.URL.EscapedPath()
	if x.route = routes[name]; x.route != nil {
		x.path = "/" + rest
	}
	switch {
	case !strings.HasPrefix(target, "/"):
		return refuse(event.ReasonBadRequest, "this is no proxy. Use a credential's base URL directly, and add its host to no_proxy.")
	case !slices.Contains(ownHosts, r.Host):
		return refuse(event.ReasonBadRequest, "the Host header is not that of the base URL. Leave it as the client sets it.")
	case linesOf(r.Header) > maxHeaders:
		return refuse(event.ReasonBadRequest, "it has more than %d headers.", maxHeaders)
	case r.Header.Get("Upgrade") != "" && r.Header.Get("Upgrade") != "h2c":
		return refuse(event.ReasonBadRequest, "WebSockets and other upgrades are not forwarded. Use plain or streaming HTTP.")
	case x.route == nil:
		var bases []string
		for _, name := range slices.Sorted(maps.Keys(routes)) {
			bases = append(bases, "$"+routes[name].Env.URL)
		}
		return refuse(event.ReasonRequestNotAllowed, "its URL does not begin with one of this task's base URLs: %s.", cmp.Or(strings.Join(bases, ", "), "it has none"))
	}
	normal, err := policy.NormalPath(x.path)
	if err != nil {
		return refuse(event.ReasonBadRequest, "the path %v. Send it in its plain form.", err)
	}
	x.path = normal
	if why := x.authenticate(r.Header, query); why != nil {
		return why
	}
	if !x.route.Allows(x.method, x.path) {
		return refuse(event.ReasonRequestNotAllowed, "credential %s does not allow that method and path. It allows: %s. Trying again will not help; ask your operator if you need more.",
			x.route.Name, cmp.Or(strings.Join(x.route.Allow, "; "), "nothing"))
	}
	return nil
}

// Parameters that servers take as a key, without their hyphens and underscores.
var keyParameter = regexp.MustCompile(`^(key|auth|authorization|password|sudo|(x|xgoog)?apikey|(access|api|auth|bearer|job|oauth|private)?token|clientsecret|subscriptionkey|xamzcredential|xgoogcredential|awsaccesskeyid)(\[.*)?$`)

var methodParameter = regexp.MustCompile(`^ *([_.]+method|[_$]*(x-)?http[-_]?method(-override)?)$`)

var notInParameter = strings.NewReplacer("-", "", "_", "", ".", "", " ", "", "$", "")

// authenticate wants the token, and no other key where that goes. It keeps the rest of the query.
func (x *exchange) authenticate(header http.Header, query string) *refusal {
	c := x.route
	keys := slices.Clone(header.Values(c.Header))
	if len(keys) == 0 {
		keys = slices.Clone(header.Values("Authorization"))
	}
	var kept []string
	for pair := range strings.SplitSeq(query, "&") {
		given := len(keys)
		for part := range strings.SplitSeq(pair, ";") { // some servers split there too
			name, value, _ := strings.Cut(part, "=")
			name, err := url.QueryUnescape(name)
			if name = strings.ToLower(name); err != nil || strings.Contains(part, "#") || methodParameter.MatchString(name) {
				return refuse(event.ReasonBadRequest, "the query is malformed, or names another method.")
			} else if keyParameter.MatchString(notInParameter.Replace(name)) {
				keys = append(keys, value)
			}
		}
		if len(keys) == given {
			kept = append(kept, pair)
		}
	}
	switch x.query = strings.Join(kept, "&"); {
	case len(keys) == 0 && (c.Username != "" || c.Prefix == "Basic "):
		return challenge
	case len(keys) == 0 || slices.ContainsFunc(keys, func(key string) bool { return !c.isToken(key) }):
		return refuse(event.ReasonWrongKey, "only this task's own token is accepted. Send $%s, and no other key, in the %s header.", c.Env.Token, c.Header)
	}
	return nil
}

// isToken takes the token alone, after the credential's prefix or any scheme, or as either half of Basic authentication.
func (r *route) isToken(value string) bool {
	is := func(s string) bool { return subtle.ConstantTimeCompare([]byte(s), []byte(r.token)) == 1 }
	scheme, rest, _ := strings.Cut(value, " ")
	if pair, err := base64.StdEncoding.DecodeString(rest); err == nil && strings.EqualFold(scheme, "Basic") {
		user, password, _ := strings.Cut(string(pair), ":")
		return is(password) || is(user)
	}
	return is(rest) || is(strings.TrimPrefix(value, r.Prefix))
}

var (
	// Headers that could name another account, method, path or host. Some servers read _ as -.
	unsafeHeader = regexp.MustCompile(`(?i)auth|token|key|secret|cookie|credential|passw|signature|override|forward|impersonate|sudo|` +
		`^(x[-_])?(original|rewrite|real|http[-_]method|method|host)|^(openai[-_](organization|project)|x[-_]goog[-_]user[-_]project|destination|accept-encoding|upgrade|connection|te)$`)
	safeHeader = regexp.MustCompile(`(?i)^(x-)?idempotency-key$`)
)

func dropUnsafe(header http.Header, own string) {
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return unsafeHeader.MatchString(name) && !safeHeader.MatchString(name) || strings.EqualFold(notInParameter.Replace(name), notInParameter.Replace(own))
	})
}
