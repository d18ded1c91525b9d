// Package settings makes copies of a user's settings that hold no secret. It reads and writes no file.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/secret"
	"github.com/seamwall/seamwall/pkg/internal/source/run/profile"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// A Login is a secret that some settings have for a server. With no Secret, it is only a server that they name.
type Login struct {
	URL string
	// Without a Header or a Username, the secret goes after Authorization: Bearer.
	Header, Prefix, Username string
	Secret                   string
	Variable                 string // in which the program looks for it, if it does
	Registry                 bool
}

// A Host is what the settings are copied for.
type Host interface {
	Getenv(name string) string
	// Lend returns the token that stands for a login, or "" if it is not lent.
	Lend(Login) string
	// Given returns what the caller has the task get for a secret of some name: a credential's token, or else the secret itself.
	Given(name, secret string) (_ string, is bool)
	// Follow is told of a path that the settings name, and Run of a word in a command.
	Follow(path string)
	Run(word string)
	// Include copies another file of the same kind. The pattern is as the settings have it.
	Include(pattern string)
}

// A Copier remembers, from one file to the next, what a later one may need.
type Copier struct {
	Workspace string
	Place     string // of the file that is being copied, as the task has it

	registries []string          // their URLs
	urls       map[string]string // of servers, by their keys
}

// A Copy is what a task gets.
type Copy struct {
	Text     string
	Withheld []string // the keys of the secrets that are neither in it nor lent
	Changed  bool     // it had a secret
}

// A job is the copying of one file.
type job struct {
	*Copier
	profile.File
	Copy
	host      Host
	inherited []string // the keys of what Host.Given has let through
}

// errMalformed stands for a parser's own words, which may repeat a secret.
var errMalformed = errors.New("it is malformed")

// Copy takes the host's text and, for a file that is the task's own in part, what the task has now. Set outranks both.
func (c *Copier) Copy(f profile.File, hosts, tasks string, host Host) (Copy, error) {
	j := &job{Copier: c, File: f, host: host}
	var err error
	switch f.Format {
	case "json", "toml", "yaml":
		j.Text, err = j.tree(hosts, tasks)
	case "git":
		j.Text, err = j.git(hosts)
	case "maven":
		j.Text, err = j.maven(hosts)
	case "netrc":
		j.Text = j.netrc(hosts)
	case "npmrc":
		j.Text = j.npmrc(hosts)
	case "ssh":
		j.Text = j.ssh(hosts)
	case "lines":
		j.Text = j.lines(hosts)
		for _, key := range slices.Sorted(maps.Keys(f.Set)) {
			j.Text += fmt.Sprintf("%s=%v\n", key, f.Set[key])
		}
	case "markdown":
		for _, match := range regexp.MustCompile(`(?m)(?:^|\s)@([~/.\w][^\s*?[]*\w)`).FindAllStringSubmatch(hosts, -1) {
			host.Include(match[1])
		}
		fallthrough
	default:
		j.Text = j.mask("a part of it", hosts)
	}
	return j.Copy, err
}

// Variable returns a value with a token in place of a registry's login, or without that. It is false if a secret is left.
func (c *Copier) Variable(name, value string, host Host) (string, bool) {
	j := &job{Copier: c, File: profile.File{Registry: !strings.HasSuffix(strings.ToLower(name), "_proxy")}, host: host}
	if value = j.withoutLogins(name, value); strings.Contains(value, " -") { // among options, the others are kept
		value = secret.Mask(value)
	}
	return value, !secret.Is(name, value) && !secret.In(value) && !secret.LooksRandom(value)
}

// selects is true of a key's members too.
func (j *job) selects(globs []string, key string) (selected bool) {
	for _, glob := range globs {
		plain, negated := strings.CutPrefix(strings.ReplaceAll(glob, "$workspace", j.Workspace), "!")
		if text.Selects([]string{plain, plain + ".*"}, key) {
			selected = !negated
		}
	}
	return selected
}

func (j *job) takes(key string) bool {
	return (len(j.Take) == 0 || j.selects(j.Take, key)) && !j.selects(j.Drop, key)
}

func (j *job) withhold(key string) {
	if j.Changed = true; !slices.Contains(j.Withheld, key) && len(j.Withheld) < 64 {
		j.Withheld = append(j.Withheld, secret.Mask(key))
	}
}

func (j *job) mask(key, value string) string {
	masked := secret.Mask(value)
	if masked != value {
		j.withhold(key)
	}
	return masked
}

// setting returns a value as the task is to have it, if it is to. The name is the last part of the key.
func (j *job) setting(key, name, value string) (_ string, keep bool) {
	if !j.takes(key) {
		j.Changed = j.Changed || secret.Is(name, value) || secret.In(value)
		return "", false
	}
	if j.selects(j.Follow, key) {
		j.host.Follow(strings.Trim(value, `"'`))
		return j.mask(key, value), true
	}
	if secret.Is(name, value) {
		if given, is := j.host.Given(key[strings.LastIndexByte(key, '.')+1:], value); is {
			// A file that lasts would have it for later tasks too. The program has it in its variables.
			j.Changed, j.inherited = true, append(j.inherited, key)
			return given, len(j.Own) == 0
		}
		j.withhold(key)
		return "", false
	}
	if j.selects(j.Run, key) {
		for word := range strings.FieldsFuncSeq(value, func(c rune) bool { return strings.ContainsRune(" \t\n\"';|&()<>!=", c) }) {
			j.host.Run(word)
		}
	}
	return j.mask(key, j.withoutLogins(key, value)), true
}

var anyURL = regexp.MustCompile(`\bhttps?://[^\s"',|<>]+`)

// withoutLogins puts a token in place of the login in each URL, or takes that out.
func (j *job) withoutLogins(key, value string) string {
	if !strings.Contains(value, "://") {
		return value
	}
	return anyURL.ReplaceAllStringFunc(value, func(found string) string {
		scheme, rest, _ := strings.Cut(found, "://")
		authority, _, _ := strings.Cut(rest, "/")
		at := strings.LastIndexByte(authority, '@')
		login, bare := authority[:max(at, 0)], scheme+"://"+rest[at+1:]
		if j.Registry {
			j.registries = append(j.registries, bare)
		}
		// Some servers take a key as a part of the path.
		if parts := strings.Split(found, "/"); slices.ContainsFunc(parts[3:], secret.LooksRandom) {
			j.withhold(key)
			return scheme + "://" + authority[at+1:] + "/" + secret.Withheld
		}
		user, password, hasPassword := strings.Cut(login, ":")
		if at < 0 || strings.Contains(password, "${") || !hasPassword && !j.Registry && !secret.In(found) {
			return found
		}
		user, password = unescape(user), unescape(password)
		if token := j.lend(Login{URL: bare, Username: user, Secret: password}); token != "" {
			return scheme + "://task:" + token + "@" + rest[at+1:]
		}
		j.withhold(key)
		return bare
	})
}

func unescape(s string) string {
	plain, _ := url.PathUnescape(s) // then the percent sign is meant as it is
	return cmp.Or(plain, s)
}

var reference = regexp.MustCompile(`\$\{(?:env\.)?(\w+)\??\}|\{env:(\w+)\}|\$([A-Z][A-Z0-9_]*)$`)

// lend resolves the variables that a login refers to.
func (j *job) lend(l Login) (token string) {
	if !j.Registry && len(j.Servers) == 0 {
		return ""
	}
	l.Registry = j.Registry
	for _, part := range []*string{&l.Username, &l.Secret} {
		*part = reference.ReplaceAllStringFunc(*part, func(found string) string {
			return j.host.Getenv(strings.Join(reference.FindStringSubmatch(found)[1:], ""))
		})
	}
	if l.Secret == "" && l.Username == "" && l.Variable == "" {
		return ""
	}
	token = j.host.Lend(l)
	j.Changed = j.Changed || token != ""
	return token
}
