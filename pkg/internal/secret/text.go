package secret

import (
	"slices"
	"strings"
	"unicode"
)

// Withheld is what Mask leaves in a secret's place.
const Withheld = "withheld"

// What vendors begin their keys with.
var prefixes = strings.Fields("sk- sk_live_ sk_test_ rk_live_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- gldt- npm_ pypi- hf_ " +
	"xoxb- xoxp- xoxa- xapp- AKIA ASIA AIza ya29. GOCSPX- dop_v1_ dckr_pat_ hvs. gsk_ xai- tskey- AGE-SECRET-KEY- eyJ")

// The paths of webhooks, after which the rest of a URL is its key.
var hookPaths = []string{"hooks.slack.com/services/", "/api/webhooks/", ".webhook.office.com/"}

// In reports whether a text holds a secret. It takes time in step with the text's length.
func In(text string) bool {
	_, _, found := next(text, 0)
	return found
}

// Mask returns a text with Withheld in place of each secret in it.
func Mask(text string) string {
	var masked strings.Builder
	for at := 0; ; {
		start, end, found := next(text, at)
		if !found {
			return masked.String() + text[at:]
		}
		masked.WriteString(text[at:start])
		masked.WriteString(Withheld)
		at = end
	}
}

// span returns where the bytes from a place on stop being of a kind, or a limit is reached.
func span(text string, at int, is func(rune) bool) int {
	const longest = 8 << 10
	for limit := min(len(text), at+longest); at < limit && is(rune(text[at])); {
		at++
	}
	return at
}

func isNameRune(c rune) bool  { return isWordRune(c) || c == '.' }
func isValueRune(c rune) bool { return c > ' ' && !strings.ContainsRune("\"'`<>,;&\\", c) }
func isBlank(c rune) bool     { return c == ' ' || c == '\t' }
func isQuote(c rune) bool     { return c == '"' || c == '\'' }

// next finds the first secret from a place on.
func next(text string, at int) (start, end int, found bool) {
	for judged := at; at < len(text); {
		after := span(text, at, isNameRune)
		if after == at {
			at++
			continue
		}
		word := text[at:after]
		switch {
		case isVendorsKey(word):
			return at, after, true
		case word == "-----BEGIN":
			if start, end, found = privateKey(text, at); found {
				return start, end, true
			}
		case after < judged: // it is part of a value that was too plain
		case strings.HasPrefix(word, "-u") || strings.HasPrefix(word, "-p") || word == "--user":
			if start, end, found = inCommand(text, at, after); found {
				return start, end, true
			} else if start, end, found = assigned(text, word, after); found {
				return start, end, true
			}
		case strings.HasPrefix(text[after:], "://"):
			judged = span(text, after, func(c rune) bool { return c > ' ' && !strings.ContainsRune("\"'`<>?", c) })
			if start, end, found = inURL(text[:judged], after+len("://")); found {
				return start, end, true
			}
		default:
			if start, end, found = assigned(text, word, after); found {
				return start, end, true
			}
			judged = max(judged, end)
		}
		at = after
	}
	return 0, 0, false
}

func isVendorsKey(word string) bool {
	return len(word) >= 20 && !isPlain(word) && slices.ContainsFunc(prefixes, func(prefix string) bool {
		rest, has := strings.CutPrefix(word, prefix)
		return has && strings.ContainsFunc(rest, unicode.IsDigit) && (prefix != "eyJ" || strings.Count(rest, ".") == 2) && !strings.HasPrefix(word, "npm_config_")
	})
}

func privateKey(text string, at int) (start, end int, found bool) {
	start = span(text, at+len("-----BEGIN"), func(c rune) bool { return c == ' ' || unicode.IsUpper(c) })
	if !strings.Contains(text[at:start], "PRIVATE KEY") {
		return 0, 0, false
	}
	if length := strings.Index(text[start:], "-----END"); length >= 0 {
		return at, start + length, true
	}
	return at, len(text), true
}

// inURL takes a text that ends with a URL's path, and where its authority begins.
func inURL(text string, at int) (start, end int, found bool) {
	for _, path := range hookPaths {
		if i := strings.Index(text[at:], path); i >= 0 && len(text)-(at+i+len(path)) > len(Withheld) {
			return at + i + len(path), len(text), true
		}
	}
	authority, _, _ := strings.Cut(text[at:], "/")
	login := authority[:max(strings.LastIndexByte(authority, '@'), 0)]
	if user, password, has := strings.Cut(login, ":"); has {
		return at + len(user) + 1, at + len(login), password != "" && (!isPlain(password) || unicode.IsDigit(rune(password[0])))
	}
	const longestName = 19
	return at, at + len(login), len(login) > longestName && !isPlain(login) && strings.ContainsFunc(login, unicode.IsDigit)
}

// inCommand finds the passwords in curl -u USER:PASSWORD, sshpass -p PASSWORD and mysql -pPASSWORD. It takes where the flag is.
func inCommand(text string, at, after int) (start, end int, found bool) {
	const near = 120
	before := text[max(at-near, 0):at]
	before = before[strings.LastIndexAny(before, "\n;|&")+1:]
	if start = at + len("-p"); text[at+1] == '-' {
		start = after
	}
	isJoined := start < len(text) && !isBlank(rune(text[start]))
	start = span(text, span(text, start, isBlank), isQuote)
	end = span(text, start, isValueRune)
	switch colon := strings.IndexByte(text[start:end], ':'); {
	case text[at+1] != 'p' && strings.Contains(before, "curl") && colon >= 0:
		start += colon + 1
	case text[at+1] != 'p' || !strings.HasSuffix(before, "sshpass ") && (!isJoined || !strings.Contains(before, "mysql") && !strings.Contains(before, "mariadb")):
		return 0, 0, false
	}
	return start, end, start < end && text[start] != '$' && !isPlain(text[start:end])
}

// assigned finds the value after a word, as in NAME=VALUE, "name": "value", --name value, <name>value and Bearer VALUE.
func assigned(text, word string, at int) (start, end int, found bool) {
	const shortest = 6
	start = span(text, span(text, at, isQuote), isBlank)
	isScheme := word == "Bearer" || word == "Basic"
	switch {
	case start == len(text):
		return 0, 0, false
	case strings.ContainsRune("=:>", rune(text[start])) && !isScheme:
		start = span(text, start+1, isBlank)
	case start == at || !isScheme && !strings.HasPrefix(word, "--"):
		return 0, 0, false
	}
	if !isScheme && (!IsName(word) || strings.EqualFold(word, "key") && !strings.HasSuffix(text[:at], "?key") && !strings.HasSuffix(text[:at], "&key")) {
		return 0, 0, false
	}
	isSpaced, opening := isBlank(rune(text[start-1])), start
	start = span(text, start, isQuote)
	end = span(text, start, isValueRune)
	value := text[start:end]
	if len(value) < shortest || isPlain(value) || strings.ContainsRune("$/~.{[(%*-=:", rune(value[0])) || strings.ContainsAny(value, "([") {
		return 0, end, false
	}
	// After a space and with no quotes, it may be prose or a program's own variable.
	return start, end, !isSpaced || start > opening || strings.ContainsFunc(value, unicode.IsDigit) || value == strings.ToUpper(value) && !strings.Contains(value, "_")
}
