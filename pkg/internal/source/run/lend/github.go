package lend

import (
	"cmp"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/policy"
)

// What gh asks for outside GraphQL, below a repository. Nothing here moves a ref or merges, which would go round git.push.
var repositoryRequests = []string{
	"GET ", "GET /*", "POST /pulls", "PATCH /pulls/*", "POST /pulls/*/comments", "POST,DELETE /pulls/*/requested_reviewers",
	"POST /issues", "PATCH /issues/*", "POST /issues/*/comments", "POST /issues/*/labels",
}

// lendGitHub adds a credential for the API of the remotes' host. It returns gh's token there, or "".
func (l *lender) lendGitHub(remotes []remote) (token string) {
	host := remotes[0].host
	c := policy.Credential{Name: "gh-" + notInName.Replace(host), Upstream: "https://api." + host, Prefix: "Bearer ", Env: policy.Variables{Token: "GH_TOKEN"}, GitHub: new(policy.GitHub)}
	rest, graphQL, fromEnv := "", "/graphql", cmp.Or(l.Getenv("GH_TOKEN"), l.Getenv("GITHUB_TOKEN"))
	if isOwnServer := host != "github.com" && !strings.HasSuffix(host, ".ghe.com"); isOwnServer {
		c.Upstream, c.Env.Token, rest, graphQL = "https://"+host+"/api", "GH_ENTERPRISE_TOKEN", "/api/v3", "/api/graphql"
		// gh would give that variable for any host at all.
		if fromEnv = cmp.Or(l.Getenv(c.Env.Token), l.Getenv("GITHUB_ENTERPRISE_TOKEN")); fromEnv != "" && !strings.EqualFold(l.Getenv("GH_HOST"), host) {
			return ""
		}
	}
	printed, _ := l.Run("", "gh", "auth", "token", "--hostname", host) // it fails for want of a login
	isTaken := slices.ContainsFunc(l.spec.Credentials, func(other policy.Credential) bool {
		return other.Env.Token == c.Env.Token && other.Destination() != c.Destination()
	})
	if token = cmp.Or(strings.TrimSpace(printed), fromEnv); token == "" || isTaken {
		return ""
	}
	c.Allow = []string{"POST " + graphQL, "GET " + rest + "/", "GET " + rest + "/user", "GET " + rest + "/meta", "GET " + rest + "/rate_limit"}
	for _, r := range remotes {
		path := strings.TrimSuffix(r.path, ".git")
		c.GitHub.Repositories = append(c.GitHub.Repositories, path[1:])
		for _, request := range repositoryRequests {
			c.Allow = append(c.Allow, strings.Replace(request, " ", " "+rest+"/repos"+path, 1))
		}
	}
	if len(l.Variables) == 0 {
		l.Variables = []string{"GH_HOST=" + host, "GH_NO_UPDATE_NOTIFIER=1"}
	}
	l.add(c, token)
	return token
}
