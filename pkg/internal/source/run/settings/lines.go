package settings

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/secret"
)

// eachLine leaves out comments, as those hold old secrets, and empty lines.
func eachLine(text string, change func(line, key, value string) string) string {
	var out strings.Builder
	for line := range strings.FieldsFuncSeq(text, func(c rune) bool { return c == '\n' || c == '\r' }) {
		line = strings.TrimRight(line, " \t")
		plain := strings.TrimPrefix(strings.TrimSpace(line), "export ")
		if plain == "" || strings.ContainsRune("#;", rune(plain[0])) {
			continue
		}
		key, value := plain, ""
		if at := strings.IndexAny(plain, "= \t"); at >= 0 {
			key, value = plain[:at], strings.TrimLeft(plain[at:], "= \t")
		}
		if changed := change(line, strings.Trim(key, `"`), value); changed != "" {
			out.WriteString(changed + "\n")
		}
	}
	return out.String()
}

// line returns one of KEY=VALUE or KEY VALUE as the task is to have it, or "".
func (j *job) line(line, key, value string) string {
	// So is a URL on a line of its own, or one after KEY: with no space.
	if strings.Contains(key, "://") || value == "" {
		return j.mask("a line of it", j.withoutLogins("a URL in it", line))
	}
	changed, keep := j.setting(strings.TrimSuffix(key, ":"), key, value)
	if !keep {
		return ""
	}
	return j.mask(key, strings.TrimSuffix(line, value)) + changed
}

func (j *job) lines(text string) string {
	continues, all := false, map[string]string{}
	for key, value := range Variables(text) {
		all[strings.ToLower(key)] = value
	}
	return eachLine(text, func(line, key, value string) string {
		// Gradle's properties have a login as corpUrl, corpUsername and corpPassword.
		if stem, is := strings.CutSuffix(strings.ToLower(key), "password"); is && j.Registry {
			login := Login{URL: cmp.Or(all[stem+"url"], all[stem+"contexturl"]), Username: cmp.Or(all[stem+"username"], all[stem+"user"]), Secret: value}
			if token := j.lend(login); token != "" {
				return key + "=" + token
			}
		}
		if !continues {
			if changed := j.line(line, key, value); changed != "" {
				return changed
			}
		}
		continues = strings.HasSuffix(line, `\`) // the rest of a value that is left out
		return ""
	})
}

// Variables reads a file of NAME=VALUE.
func Variables(text string) map[string]string {
	variables := map[string]string{}
	eachLine(text, func(_, key, value string) string {
		variables[key] = unquote(value)
		return ""
	})
	return variables
}

// unquote also drops a comment after a value.
func unquote(value string) string {
	if value != "" && strings.ContainsRune(`"'`, rune(value[0])) {
		inner, _, _ := strings.Cut(value[1:], value[:1])
		return inner
	}
	value, _, _ = strings.Cut(strings.Replace(value, " ;", " #", 1), " #")
	return strings.TrimSpace(value)
}

// npmrc has a registry's login under keys such as //host/path/:_authToken.
func (j *job) npmrc(text string) string {
	all := Variables(text)
	return eachLine(text, func(line, key, value string) string {
		at := strings.LastIndexByte(key, ':')
		place, field := key[:max(at, 0)], key[at+1:]
		if _, registry, _ := strings.Cut(all["registry"], ":"); at < 0 {
			place = strings.TrimSuffix(registry, "/") + "/"
		}
		login := Login{URL: "https:" + place, Secret: unquote(value)}
		switch field {
		case "_authToken":
		case "_auth":
			login.Header, login.Prefix = "authorization", "Basic "
		case "_password":
			password, _ := base64.StdEncoding.DecodeString(login.Secret) // then there is none
			login.Username, login.Secret = all[strings.TrimSuffix(key, field)+"username"], string(password)
		default:
			return j.line(line, key, value)
		}
		if token := j.lend(login); token != "" {
			return place + ":_authToken=" + token
		}
		return j.line(line, key, value)
	})
}

func (j *job) ssh(text string) string {
	return eachLine(text, func(line, key, value string) string {
		switch strings.ToLower(key) {
		case "include":
			for pattern := range strings.FieldsSeq(value) {
				j.host.Include(strings.Trim(pattern, `"`))
			}
		case "identityfile": // with its public half, ssh picks that key among the agent's
			j.host.Follow(strings.TrimSuffix(unquote(value), ".pub") + ".pub")
		}
		return j.line(line, key, value)
	})
}

// netrc has only the logins that are lent, and those only for the registries that other settings name.
func (j *job) netrc(text string) string {
	var words []string
	eachLine(text, func(line, _, _ string) string {
		words = append(words, strings.Fields(line)...)
		return ""
	})
	logins, machine := map[string]map[string]string{"": {}}, ""
	for ; len(words) > 1; words = words[1:] {
		switch word, value := words[0], strings.Trim(words[1], `"`); word {
		case "machine":
			machine, words = strings.ToLower(value), words[1:]
			logins[machine] = map[string]string{}
		case "default", "macdef":
			machine = ""
		case "login", "password":
			logins[machine][word], words = value, words[1:]
		}
	}
	// It has one login for a host, which is so lent for the path that the host's registries share.
	shared := map[string]string{}
	for _, registry := range j.registries {
		if u, err := url.Parse(registry); err == nil && u.Hostname() != "" {
			host := strings.ToLower(u.Hostname())
			common := cmp.Or(shared[host], strings.TrimSuffix(registry, "/"))
			for strings.Count(common, "/") > 2 && !strings.HasPrefix(registry+"/", common+"/") {
				common = common[:strings.LastIndexByte(common, '/')]
			}
			shared[host] = common
		}
	}
	var out strings.Builder
	for _, host := range slices.Sorted(maps.Keys(shared)) {
		if token := j.lend(Login{URL: shared[host], Username: logins[host]["login"], Secret: logins[host]["password"]}); token != "" {
			fmt.Fprintf(&out, "machine %s login task password %s\n", host, token)
		}
	}
	j.Changed = true
	return out.String()
}

func (j *job) git(text string) (string, error) {
	out, err := formats.MapGit([]byte(text), func(e formats.Entry) (_ formats.Entry, keep bool) {
		name := strings.ToLower(e.Key[strings.LastIndexByte(e.Key, '.')+1:])
		switch section := strings.ToLower(e.Key); {
		case name == "path" && strings.HasPrefix(section, "include"):
			j.host.Include(e.Value)
		case name == "signingkey": // with its public half, ssh-keygen asks the agent
			j.host.Follow(strings.TrimSuffix(e.Value, ".pub") + ".pub")
		case name == "extraheader" || secret.In(e.Key): // which rewrites a URL to one with a login
			j.withhold(e.Key)
			return e, false
		}
		e.Value, keep = j.setting(e.Key, name, e.Value)
		return e, keep
	})
	if err != nil {
		return "", errMalformed
	}
	return out, nil
}
