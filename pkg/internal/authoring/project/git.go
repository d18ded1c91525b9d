package project

import (
	"cmp"
	"errors"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
)

var gitKeys = formats.Keys{
	{Glob: "remote.*.url"}, {Glob: "remote.*.pushurl"}, {Glob: "submodule.*.url"}, {Glob: "lfs.url"},
	{Glob: "url.*.insteadof"}, {Glob: "http.*proxy"}, {Glob: "http.*sslcainfo"}, {Glob: "include.path"},
}

// gitConfig returns the config of the repository that the project is in, be that a linked work tree.
func (r *reader) gitConfig() string {
	for dir := r.Dir; ; dir = filepath.Dir(dir) {
		own := filepath.Join(dir, ".git")
		if info, err := os.Stat(own); err != nil && dir == "/" {
			return ""
		} else if err != nil {
			continue
		} else if !info.IsDir() {
			own = relativeTo(dir, strings.TrimPrefix(r.read(own).text, "gitdir:"))
		}
		return filepath.Join(relativeTo(own, r.read(filepath.Join(own, "commondir")).text), "config")
	}
}

func relativeTo(dir, name string) string {
	if name = strings.TrimSpace(name); filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

type gitEntry struct {
	key string
	setting
}

// gitEntries follows the includes of the user's own configs.
func (r *reader) gitEntries(name string, own bool, depth int) (all []gitEntry) {
	f := r.read(name)
	entries, err := formats.ByName["git"].Entries([]byte(f.text), gitKeys)
	if f.own = own; err != nil {
		r.malformed(f, "git config", 0)
	}
	for _, e := range entries {
		if !strings.EqualFold(e.Key, "include.path") {
			all = append(all, gitEntry{e.Key, f.setting(e.Value)})
		} else if own && depth < 3 {
			all = append(all, r.gitEntries(relativeTo(filepath.Dir(name), strings.Replace(e.Value, "~/", r.home+"/", 1)), own, depth+1)...)
		}
	}
	return all
}

func (r *reader) userGitEntries() (all []gitEntry) {
	for _, name := range []string{r.system("/etc/gitconfig"), r.folder("XDG_CONFIG_HOME", ".config") + "/git/config", r.home + "/.gitconfig", r.Getenv("GIT_CONFIG_GLOBAL")} {
		all = append(all, r.gitEntries(name, true, 0)...)
	}
	return all
}

func readGit(r *reader) {
	r.git = r.userGitEntries()
	for _, name := range append(r.named(".gitmodules", ".lfsconfig"), r.gitConfig()) {
		r.git = append(r.git, r.gitEntries(name, false, 0)...)
	}
	isRemote := func(e gitEntry) bool { return strings.HasSuffix(strings.ToLower(e.key), "url") }
	for _, e := range r.git {
		if isRemote(e) {
			r.repository(e.setting)
		} else if strings.HasSuffix(strings.ToLower(e.key), "proxy") && slices.ContainsFunc(r.git, isRemote) {
			r.proxy(e.setting)
		}
	}
}

var scpLike = regexp.MustCompile(`^(?:[^/]*@)?(\[[^\]/]+\]|[^/:@]+):([^/:]|/[^/]|$)`)

// repository allows a URL as git and ssh would rewrite it.
func (r *reader) repository(urls ...setting) {
	for _, s := range urls {
		url, longest := strings.TrimPrefix(s.value, "git+"), 0
		s.value = url
		for _, e := range r.git {
			if strings.HasSuffix(strings.ToLower(e.key), ".insteadof") && strings.HasPrefix(url, e.value) && len(e.value) > longest {
				s.value, longest = e.key[len("url."):len(e.key)-len(".insteadof")]+url[len(e.value):], len(e.value)
			}
		}
		if match := scpLike.FindStringSubmatch(s.value); match != nil && !strings.Contains(s.value, "://") {
			s.value = "ssh://" + match[1] + "/"
		}
		if h, err := hostOf(s.value); err == nil && h.scheme == "ssh" {
			r.add(r.throughSSH(h), s)
		} else if err == nil {
			h.isForge = !strings.HasPrefix(s.value, "sparse+") // as Cargo's index is
			r.add(h, s)
		} else if !errors.Is(err, errLocal) {
			r.allow(s)
		}
	}
}

var sshInclude = regexp.MustCompile(`(?im)^[ \t]*include[ \t=]+.*`)

// sshConfig returns a config of the user's, with the files that it includes in their places.
func (r *reader) sshConfig(name string, depth int) string {
	return sshInclude.ReplaceAllStringFunc(r.read(name).text, func(line string) (included string) {
		for _, pattern := range strings.Fields(strings.NewReplacer("=", " ", `"`, "", "~/", r.home+"/").Replace(line))[1:] {
			names, _ := filepath.Glob(relativeTo(r.home+"/.ssh", pattern)) // a bad one finds nothing
			for _, name := range names {
				if depth < 2 {
					included += r.sshConfig(name, depth+1) + "\n"
				}
			}
		}
		return included
	})
}

// throughSSH applies the Host blocks of the user's config, in which the first value of a key counts.
func (r *reader) throughSSH(h host) host {
	values, applies := map[string]string{}, true
	for line := range strings.Lines(r.sshConfig(r.home+"/.ssh/config", 0)) {
		words := strings.Fields(strings.NewReplacer("=", " ", `"`, "").Replace(strings.ToLower(line)))
		matches := func(pattern string) bool {
			matched, _ := path.Match(pattern, h.to.String()) // a bad one matches nothing
			return matched
		}
		switch {
		case len(words) < 2:
		case words[0] == "host" || words[0] == "match":
			applies = words[0] == "host" && slices.ContainsFunc(words[1:], matches) &&
				!slices.ContainsFunc(words[1:], func(word string) bool { return word[0] == '!' && matches(word[1:]) })
		case applies && values[words[0]] == "":
			values[words[0]] = words[1]
		}
	}
	if jump := values["proxyjump"] + values["proxycommand"]; jump != "" && jump != "none" {
		r.draft.Flagf("ssh reaches %s through another host, which is not listed (see ~/.ssh/config)", h.to)
	}
	if h.port != schemePorts["ssh"] || values["port"] == "" {
		values["port"] = strconv.Itoa(int(h.port))
	}
	name := strings.ReplaceAll(cmp.Or(values["hostname"], "%h"), "%h", h.to.String())
	if actual, err := hostOf("ssh://" + net.JoinHostPort(name, values["port"])); err == nil {
		return actual
	}
	return h
}
