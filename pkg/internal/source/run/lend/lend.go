// Package lend makes credentials of a user's logins to git and GitHub, for a project's own remotes.
package lend

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/policy"
)

// What can be lent.
const (
	Git    = "git"
	GitHub = "github"
)

// A Request asks for logins.
type Request struct {
	Kinds   []string
	Remotes []string // their URLs, as the host wrote them
	Trunks  []string // the branches that they are known to have as their defaults
	Getenv  func(string) string
	// Run runs a program as the user, outside any repository, and returns its output.
	Run func(input string, command ...string) (string, error)
}

// A Loan is what a task is to have, and what it is not to see.
type Loan struct {
	Secrets   map[string]string // by their credentials' names
	Variables []string
	Settings  [][2]string // git's
	Files     []string    // that may hold a login
	Notes     []string
}

type lender struct {
	Request
	Loan
	spec *policy.Spec
}

// Logins adds to a policy the credentials that it lacks. Where it has one for a host, that gets the login, and keeps its rules.
func Logins(r Request, spec *policy.Spec) (*Loan, error) {
	l := &lender{Request: r, Loan: Loan{Secrets: map[string]string{}}, spec: spec}
	hosts, err := l.remotesByHost()
	if err != nil {
		return nil, err
	}
	var missing []string
	hasGitHub := false
	for _, remotes := range hosts {
		var user, secret string
		if slices.Contains(r.Kinds, GitHub) {
			user, secret = "x-access-token", l.lendGitHub(remotes)
			hasGitHub = hasGitHub || secret != ""
		}
		if secret == "" && slices.Contains(r.Kinds, Git) {
			user, secret = l.gitLogin(remotes[0])
		}
		if secret == "" {
			missing = append(missing, remotes[0].host)
		} else {
			l.lendGit(remotes, user, secret)
		}
	}
	switch where := strings.Join(missing, ", "); {
	case slices.Contains(r.Kinds, GitHub) && !hasGitHub:
		return nil, fmt.Errorf("gh has no login for %s (run gh auth login; a token in a variable needs sudo --preserve-env, and GH_ENTERPRISE_TOKEN needs GH_HOST)", cmp.Or(where, hosts[0][0].host))
	case len(l.Secrets) == 0:
		return nil, fmt.Errorf("git's credential helper has no login for %s (push there once over https, with a helper in your own config that stores it)", where)
	case len(missing) > 0:
		l.Notes = append(l.Notes, "no login was found for "+where+", so none is lent there")
	}
	l.Files = l.stores()
	return &l.Loan, nil
}

// add lends a secret to a credential, or to the policy's own for that use of its host.
func (l *lender) add(c policy.Credential, secret string) {
	at := slices.IndexFunc(l.spec.Credentials, func(own policy.Credential) bool {
		return own.IsLent() && own.Destination() == c.Destination() && own.IsForGit() == c.IsForGit()
	})
	if at < 0 {
		at, l.spec.Credentials = len(l.spec.Credentials), append(l.spec.Credentials, c)
	} else if own := &l.spec.Credentials[at]; c.Username != "" && own.Username == "" {
		own.Username, own.Header, own.Prefix = c.Username, "", ""
	}
	l.Secrets[l.spec.Credentials[at].Name] = secret
}

var notInName = strings.NewReplacer(".", "-", ":", "-")

func (l *lender) lendGit(remotes []remote, user, secret string) {
	host := remotes[0].host
	c := policy.Credential{Name: "git-" + notInName.Replace(host), Upstream: "https://" + host, Username: user, Git: &policy.Git{Push: []string{"refs/heads/*"}}}
	c.Env.Token = "SEAMWALL_" + strings.ToUpper(strings.ReplaceAll(c.Name, "-", "_")) + "_TOKEN"
	for _, trunk := range append([]string{"main", "master", "trunk", "develop"}, l.Trunks...) {
		c.Git.Push = append(c.Git.Push, "!refs/heads/"+trunk)
	}
	for _, r := range remotes {
		bare := strings.TrimSuffix(r.path, ".git")
		for _, path := range []string{bare, bare + ".git"} {
			c.Allow = append(c.Allow, "GET "+path+"/info/refs", "POST "+path+"/git-upload-pack", "POST "+path+"/git-receive-pack")
		}
		c.Allow = append(c.Allow, "GET,POST,PUT "+bare+".git/info/lfs/*")
		if key := "url." + r.url(); r.isRewritten {
			l.Settings = append(l.Settings, [2]string{key + ".insteadOf", r.written}, [2]string{key + ".pushInsteadOf", r.written})
		}
	}
	l.add(c, secret)
}

// gitLogin asks the user's helpers, and never the user.
func (l *lender) gitLogin(r remote) (user, secret string) {
	question := "url=" + r.url() + "\n"
	if r.user != "" {
		question += "username=" + r.user + "\n"
	}
	answer, _ := l.Run(question+"\n", "git", "-c", "core.askPass=", "-c", "credential.interactive=false", "credential", "fill") // it fails for want of a login
	for line := range strings.SplitSeq(answer, "\n") {
		switch key, value, _ := strings.Cut(line, "="); key {
		case "username":
			user = value
		case "password":
			secret = value
		}
	}
	return cmp.Or(user, "git"), secret
}

// stores returns the files in which git and gh may keep a login.
func (l *lender) stores() []string {
	home := l.Getenv("HOME")
	config := cmp.Or(l.Getenv("XDG_CONFIG_HOME"), home+"/.config")
	files := []string{home + "/.git-credentials", config + "/git/credentials", config + "/hub", cmp.Or(l.Getenv("GH_CONFIG_DIR"), config+"/gh") + "/hosts.yml"}
	// A login can be in a config itself, in a helper that is a script, or in a file that a helper is told of.
	listed, _ := l.Run("", "git", "config", "--null", "--show-origin", "--list") // without any config, it fails
	for item := range strings.SplitSeq(listed, "\x00") {
		key, value, isEntry := strings.Cut(item, "\n")
		if file, isFile := strings.CutPrefix(item, "file:"); isFile && !isEntry {
			files = append(files, file)
		} else if strings.HasPrefix(key, "credential.") && strings.HasSuffix(key, ".helper") {
			value = strings.NewReplacer("~/", home+"/", "$HOME", home, "${HOME}", home).Replace(value)
			for word := range strings.FieldsFuncSeq(value, func(c rune) bool { return strings.ContainsRune(" \t=!;()<\"'`", c) }) {
				if strings.HasPrefix(word, "/") {
					files = append(files, word)
				}
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(files)))
}

var errNoRemote = errors.New("the project has no remote that can be reached over https")
