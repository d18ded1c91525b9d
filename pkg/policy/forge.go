package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

// Git limits what a push with a credential may change.
type Git struct {
	// Push lists refs by their whole names. A * is any text, slashes too, and a first ! takes refs out.
	Push   []string `json:"push,omitempty"`
	Delete bool     `json:"delete,omitempty"` // those refs may be deleted too
}

// GitHub holds a credential's GraphQL requests, which all have one path, to some repositories.
type GitHub struct {
	Repositories []string `json:"repositories,omitempty"` // each as OWNER/NAME
}

// MayPush reports whether a ref may be made or moved.
func (g *Git) MayPush(ref string) bool {
	allowed := false
	for _, pattern := range g.Push {
		// A server's file system may not tell Main from main.
		if but, is := strings.CutPrefix(pattern, "!"); is && matchStars(strings.Split(strings.ToLower(but), "*"), strings.ToLower(ref)) {
			return false
		}
		allowed = allowed || matchStars(strings.Split(pattern, "*"), ref)
	}
	return allowed
}

func (d *decoder) git(n *yaml.Node) *Git {
	g := new(Git)
	d.Fields(n, yamlfile.Fields{
		"push":   func(n *yaml.Node) { g.Push = append(g.Push, d.words(n, "refs", parseRef)...) },
		"delete": yamlfile.Into(d, &g.Delete, yamlfile.ParseBool),
	})
	return g
}

func (d *decoder) gitHub(n *yaml.Node) *GitHub {
	g := new(GitHub)
	d.Fields(n, yamlfile.Fields{
		"repositories": func(n *yaml.Node) {
			g.Repositories = append(g.Repositories, d.words(n, "repositories", matching(repositoryName, "is not a repository (write it like acme/shop)"))...)
		},
	})
	return g
}

var (
	repositoryName = regexp.MustCompile(`^[\w.-]+/[\w.-]+$`)
	refPattern     = regexp.MustCompile(`^!?refs/[^\x00-\x20\x7f~^:?\[\\]*[^\x00-\x20\x7f~^:?\[\\/]$`)
)

func parseRef(s string) (string, error) {
	if name := strings.TrimPrefix(s, "!"); !strings.HasPrefix(name, "refs/") && name != "" {
		return "", fmt.Errorf("%s is not a ref's whole name (write %s for a branch)", quote(s), quote(strings.TrimSuffix(s, name)+"refs/heads/"+name))
	} else if len(s) > 512 || !refPattern.MatchString(s) {
		return "", fmt.Errorf(`%s cannot match a ref (write it like "refs/heads/agent/*", and a first ! inside the quotes)`, quote(s))
	}
	return strings.ReplaceAll(s, "**", "*"), nil
}

// words reads a list without its repeats. It never returns nil.
func (d *decoder) words(n *yaml.Node, what string, parse func(string) (string, error)) []string {
	list := []string{}
	if len(yamlfile.Items(n)) > maxRequestRules {
		d.Failf(n, "the list is over the limit of %d %s", maxRequestRules, what)
		return list
	}
	for _, item := range yamlfile.Items(n) {
		if yamlfile.IsNull(item) {
			continue
		}
		if word, ok := yamlfile.Scalar(d, item, parse); ok && !slices.Contains(list, word) {
			list = append(list, word)
		}
	}
	return list
}
