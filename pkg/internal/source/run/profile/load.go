package profile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
	"github.com/seamwall/seamwall/policies"
)

// Site holds the folders in which a site has its own, as policies/ has the built-in ones.
const Site = "/etc/seamwall"

// Formats lists those of a File.
var Formats = []string{"json", "toml", "yaml", "git", "ssh", "npmrc", "lines", "maven", "netrc", "markdown", "text"}

type source struct {
	path    string
	builtIn bool
}

func (s source) name() string { return strings.TrimSuffix(path.Base(s.path), path.Ext(s.path)) }

// sources lists the built-in files first.
func sources(site, kind string) (all []source, _ error) {
	builtIn, _ := fs.Glob(policies.FS, kind+"/*.yaml") // fails only for a bad pattern
	for _, name := range builtIn {
		all = append(all, source{name, true})
	}
	entries, err := os.ReadDir(filepath.Join(site, kind))
	for _, entry := range entries {
		if name := entry.Name(); name[0] != '.' && slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(path.Ext(name))) {
			all = append(all, source{path: filepath.Join(site, kind, name)})
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return all, err
}

func read[T any](s source) (documents []T, err error) {
	var content []byte
	if s.builtIn {
		content, err = policies.FS.ReadFile(s.path)
	} else if info, absent := os.Stat(s.path); absent == nil && (info.Sys().(*syscall.Stat_t).Uid != 0 || info.Mode()&0o022 != 0) {
		err = fmt.Errorf("%s says where users' secrets go, and others than root can change it (install it with mode 644)", s.path)
	} else {
		content, err = yamlfile.ReadFile(s.path)
	}
	if err != nil {
		return nil, err
	}
	if documents, err = yamlfile.Strict[T](content); err != nil {
		return nil, fmt.Errorf("%s: %w", s.path, err)
	}
	return documents, nil
}

// Tools returns the needs of them all.
func Tools(site string) (*Needs, error) {
	all, err := sources(site, "tools")
	if err != nil {
		return nil, err
	}
	needs := new(Needs)
	for _, s := range all {
		documents, err := read[Needs](s)
		if err != nil {
			return nil, err
		}
		for _, d := range documents {
			if err := d.check(); err != nil {
				return nil, fmt.Errorf("%s: %w", s.path, err)
			}
			needs.Add(&d)
		}
	}
	return needs, nil
}

// Add takes in others. Their File replaces one for the same place.
func (n *Needs) Add(more *Needs) {
	if n.Places == nil {
		n.Places = map[string]string{}
	}
	if n.Set == nil {
		n.Set = map[string]string{}
	}
	maps.Copy(n.Places, more.Places)
	maps.Copy(n.Set, more.Set)
	n.Variables, n.Caches, n.Show = append(n.Variables, more.Variables...), append(n.Caches, more.Caches...), append(n.Show, more.Show...)
	n.Installs, n.Path, n.Secrets = append(n.Installs, more.Installs...), append(n.Path, more.Path...), append(n.Secrets, more.Secrets...)
	n.Settings = append(slices.DeleteFunc(n.Settings, func(f File) bool {
		return slices.ContainsFunc(more.Settings, func(other File) bool { return other.File == f.File })
	}), more.Settings...)
}

func (n *Needs) check() error {
	paths := slices.Concat(n.Show, n.Installs, n.Path, n.Secrets, slices.Collect(maps.Values(n.Places)))
	for _, f := range n.Settings {
		if paths = append(append(paths, f.File), f.From...); !slices.Contains(Formats, f.Format) {
			return fmt.Errorf("%s has the unknown format %q (%s)", f.File, f.Format, text.Suggest(f.Format, Formats))
		}
	}
	for _, path := range paths {
		if path == "" || !strings.ContainsRune("/~$", rune(path[0])) {
			return fmt.Errorf("the path %q does not begin with /, ~ or a variable", path)
		}
	}
	return nil
}

// FindAgent returns the agent with a name, or with that of its preset. A site's file adds to a built-in one of its name.
func FindAgent(site, name string) (*Agent, error) {
	all, err := sources(site, "agents")
	if err != nil {
		return nil, err
	}
	a := &Agent{Name: strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(name), "-code"), "-cli")}
	var names []string
	for _, s := range all {
		if names = append(names, s.name()); strings.EqualFold(s.name(), name) {
			a.Name = s.name()
		}
	}
	if !slices.Contains(names, a.Name) {
		return nil, fmt.Errorf("unknown --agent %q (%s)", name, text.Suggest(name, slices.Compact(slices.Sorted(slices.Values(names)))))
	}
	for _, s := range slices.DeleteFunc(all, func(s source) bool { return s.name() != a.Name }) {
		documents, err := read[Agent](s)
		if err != nil {
			return nil, err
		}
		for _, d := range documents {
			if err := d.check(); err != nil {
				return nil, fmt.Errorf("%s: %w", s.path, err)
			}
			if a.Add(&d.Needs); d.Tell.Pipes != nil {
				a.Tell = d.Tell
			}
			a.Command, a.Subcommands, a.Logins = cmp.Or(d.Command, a.Command), append(a.Subcommands, d.Subcommands...), append(d.Logins, a.Logins...)
			a.Allow, a.SignIn, a.Expected = append(a.Allow, d.Allow...), append(a.SignIn, d.SignIn...), append(a.Expected, d.Expected...)
		}
	}
	a.Command = cmp.Or(a.Command, a.Name)
	return a, nil
}

func (a *Agent) check() error {
	for _, l := range a.Logins {
		switch r := l.Refresh; {
		case l.Name == "" || len(l.From) == 0 || len(l.Upstreams) == 0:
			return errors.New("a login needs name, from and upstreams")
		case r != nil && (!strings.HasPrefix(r.URL, "https://") || r.Token == ""):
			return fmt.Errorf("the refresh of login %s needs token, and a url that is https", l.Name)
		}
	}
	for name := range maps.Keys(a.Tell.Pipes) {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("%q cannot name a pipe", name)
		}
	}
	return a.Needs.check()
}
