package lend

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/policy"
)

// A remote is a repository as it is reached over https.
type remote struct {
	written          string
	host, path, user string
	isRewritten      bool // git would not go there by itself
}

func (r remote) url() string { return "https://" + r.host + r.path }

var scpLike = regexp.MustCompile(`^((?:[^/@]+@)?[^/:@]+):/?([^/:].*)$`)

// remotesByHost leaves out those that are folders, and says what else it does.
func (l *lender) remotesByHost() (hosts [][]remote, _ error) {
	for _, written := range l.Remotes {
		// This applies the user's own insteadOf, and asks no server.
		actual, err := l.Run("", "git", "ls-remote", "--get-url", "--", written)
		if err != nil {
			return nil, err
		}
		actual = strings.TrimSpace(actual)
		u, err := url.Parse(scpLike.ReplaceAllString(actual, "ssh://$1/$2"))
		if err != nil || u.Host == "" {
			continue
		} else if _, has := u.User.Password(); has {
			return nil, fmt.Errorf("the URL of the remote at %s holds a password, which a task can read (take it out, and let a credential helper keep it)", u.Host)
		}
		r := remote{written: written, host: strings.TrimSuffix(strings.ToLower(u.Host), ":443"), path: strings.TrimSuffix(u.EscapedPath(), "/"), user: u.User.Username()}
		if u.Scheme == "ssh" {
			r.host, r.user = l.behindAlias(u.Hostname()), ""
		}
		if to, err := policy.ParseDestination(r.host); err != nil || to.Name == "" || u.Scheme != "https" && u.Scheme != "ssh" || r.path == "" || strings.Contains(r.path, "*") {
			l.Notes = append(l.Notes, fmt.Sprintf("nothing is lent for the remote at %s, which is not a name over https or ssh", u.Host))
			continue
		}
		r.isRewritten = actual != r.url() || written != r.url()
		if at := slices.IndexFunc(hosts, func(others []remote) bool { return others[0].host == r.host }); at >= 0 {
			hosts[at] = append(hosts[at], r)
		} else {
			hosts = append(hosts, []remote{r})
		}
	}
	if len(hosts) == 0 {
		return nil, errNoRemote
	}
	return hosts, nil
}

// behindAlias returns the forge that ssh would go to for a name.
func (l *lender) behindAlias(name string) string {
	settings, _ := l.Run("", "ssh", "-G", "--", name) // without ssh, there is no alias
	for line := range strings.SplitSeq(settings, "\n") {
		if actual, found := strings.CutPrefix(line, "hostname "); found {
			name = actual
		}
	}
	// These are where GitHub, GitLab and Bitbucket have SSH on port 443.
	return strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(name), "ssh."), "altssh.")
}
