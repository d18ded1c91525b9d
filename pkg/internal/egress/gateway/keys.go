package gateway

import (
	"crypto/subtle"
	"encoding/base64"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
)

// Parameters that servers take as a key, without their hyphens and underscores.
var keyParameter = regexp.MustCompile(`^(key|auth|authorization|password|sudo|(x|xgoog)?apikey|(access|api|auth|bearer|job|oauth|private)?token|clientsecret|subscriptionkey|xamzcredential|xgoogcredential|awsaccesskeyid)(\[.*)?$`)

var usualKeyHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "Private-Token", "Job-Token"}

var methodParameter = regexp.MustCompile(`^ *([_.]+method|[_$]*(x-)?http[-_]?method(-override)?)$`)

var notInName = strings.NewReplacer("-", "", "_", "", ".", "", " ", "", "$", "")

// plainName is the same for the spellings of a header or a parameter that some server takes as one.
func plainName(name string) string { return notInName.Replace(strings.ToLower(name)) }

// keysIn returns the keys in some headers, or else in Authorization, and those in a query. It returns the rest of that too.
func keysIn(header http.Header, query string, names ...string) (keys []string, rest string, _ *refusal) {
	for _, name := range names {
		keys = append(keys, header.Values(name)...)
	}
	if len(keys) == 0 {
		keys = append(keys, header.Values("Authorization")...)
	}
	if keys = slices.DeleteFunc(keys, func(key string) bool { return key == "" }); query == "" {
		return keys, "", nil
	}
	var kept []string
	for pair := range strings.SplitSeq(query, "&") {
		given := len(keys)
		for part := range strings.SplitSeq(pair, ";") { // some servers split there too
			name, value, _ := strings.Cut(part, "=")
			name, err := url.QueryUnescape(name)
			if name = strings.ToLower(name); err != nil || strings.Contains(part, "#") || methodParameter.MatchString(name) {
				return keys, "", refuse(event.ReasonBadRequest, "the query is malformed, or names another method.")
			} else if keyParameter.MatchString(plainName(name)) {
				keys = append(keys, value)
			}
		}
		if len(keys) == given {
			kept = append(kept, pair)
		}
	}
	return keys, strings.Join(kept, "&"), nil
}

func (r *route) asksForPassword() bool {
	return r.credential.IsForGit() || r.credential.Prefix == "Basic "
}

func (r *route) takesAll(keys []string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return !r.isToken(key) })
}

func (r *route) wrongKey() *refusal {
	return refuse(event.ReasonWrongKey, "only this task's own token is accepted. Send $%s, and no other key, in the %s header.", r.credential.Env.Token, r.credential.Header)
}

// isToken takes the token alone, after the credential's prefix or any scheme, or as either half of Basic authentication.
// It may begin as a GitHub token does, since some clients take nothing else.
func (r *route) isToken(value string) bool {
	is := func(s string) bool {
		return subtle.ConstantTimeCompare([]byte(strings.TrimPrefix(s, "gho_")), []byte(r.token)) == 1
	}
	scheme, rest, _ := strings.Cut(value, " ")
	if pair, err := base64.StdEncoding.DecodeString(rest); err == nil && strings.EqualFold(scheme, "Basic") {
		user, password, _ := strings.Cut(string(pair), ":")
		return is(password) || is(user)
	}
	return is(rest) || is(strings.TrimPrefix(value, r.credential.Prefix))
}

// Headers that could name another account, method, path or host, by their plain names.
var (
	unsafeParts   = strings.Fields("auth token key secret cookie credential passw signature override forward impersonate sudo")
	unsafeStarts  = strings.Fields("original rewrite real httpmethod method host")
	unsafeNames   = strings.Fields("openaiorganization openaiproject xgooguserproject destination")
	harmlessNames = strings.Fields("idempotencykey xidempotencykey secwebsocketkey")
)

func isUnsafe(name string) bool {
	return !slices.Contains(harmlessNames, name) && (slices.Contains(unsafeNames, name) ||
		slices.ContainsFunc(unsafeParts, func(part string) bool { return strings.Contains(name, part) }) ||
		slices.ContainsFunc(unsafeStarts, func(start string) bool { return strings.HasPrefix(strings.TrimPrefix(name, "x"), start) }))
}

// dropUnsafe also drops the credentials' own headers.
func dropUnsafe(header http.Header, own ...string) {
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		name = plainName(name)
		return isUnsafe(name) || slices.ContainsFunc(own, func(other string) bool { return plainName(other) == name })
	})
}
