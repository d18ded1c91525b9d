// Package project finds the hosts that a project's tools will ask for, in their own
// configuration. It runs nothing, and keeps only the host and port of what it reads.
package project

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/authoring/draft"
)

// The values of Options.Lookup. A task may have written the project's names, and a lookup would carry them out.
const (
	LookUpOwn  = "own"
	LookUpAll  = "all"
	LookUpNone = "none"
)

// Options say where to look.
type Options struct {
	Dir    string
	With   []string // tools to read for, whatever the project holds
	Lookup string
	Getenv func(string) string
	Root   string // where /etc and /usr are
}

// A tool is read for if the project has a file with one of its signs as its name.
type tool struct {
	name  string
	signs []string
	read  func(*reader)
}

var tools = []tool{
	{"git", nil, readGit},
	{"npm", []string{"package.json", ".npmrc", "package-lock.json", "yarn.lock", "pnpm-lock.yaml"}, readNPM},
	{"pip", []string{"requirements*.txt", "requirements*.in", "pyproject.toml", "setup.py", "setup.cfg", "Pipfile*", "uv.*", "poetry.lock", "pip.conf", "pylock*.toml"}, readPython},
	{"go", []string{"go.mod"}, readGo},
	{"cargo", []string{"Cargo.toml", "Cargo.lock"}, readCargo},
	{"maven", []string{"pom.xml"}, readMaven},
	{"apt", nil, readApt},
}

// Tools returns their names.
func Tools() (names []string) {
	for _, t := range tools {
		names = append(names, t.name)
	}
	return names
}

type reader struct {
	Options
	draft   *draft.Draft
	home    string
	files   []string // of the project
	tool    string   // that is being read for
	hosts   []host
	git     []gitEntry      // of every config, for the other tools too
	indexes map[string]bool // of Cargo, that have been looked into
	left    int64           // bytes that may still be read
}

// Read adds to a draft what a project needs.
func Read(ctx context.Context, opts Options, d *draft.Draft) (err error) {
	typed := cmp.Or(opts.Dir, ".")
	if opts.Dir, err = filepath.Abs(typed); err == nil {
		opts.Dir, err = filepath.EvalSymlinks(opts.Dir)
	}
	if info, absent := os.Stat(opts.Dir); err != nil || absent != nil || !info.IsDir() {
		return fmt.Errorf("%s is not a folder (give the project's)", typed)
	}
	r := &reader{Options: opts, draft: d, home: cmp.Or(opts.Getenv("HOME"), "/nonexistent"), left: maxTotal, indexes: map[string]bool{}}
	d.Name, d.About = filepath.Base(opts.Dir), "Made from the project and its tools' configuration. Beside each host is what named it."
	if err := r.list(ctx); err != nil {
		return err
	}
	for _, variable := range []string{"https_proxy", "http_proxy", "all_proxy"} {
		r.proxy(r.env(variable, strings.ToUpper(variable)))
	}
	for _, t := range tools {
		if r.tool = t.name; t.signs == nil || len(r.named(t.signs...)) > 0 || slices.Contains(opts.With, t.name) {
			t.read(r)
		}
	}
	if len(r.hosts) == 0 {
		d.Remarkf("no host was found, so the policy allows none of the project's (--with names a tool)")
	}
	r.finish(ctx)
	return nil
}

// A setting is a value, which may hold a secret, with where it is from.
type setting struct {
	value, from string
	own         bool // it is the user's or the system's, and not the project's
}

// env returns the first of some variables that is set.
func (r *reader) env(names ...string) setting {
	for _, name := range names {
		if value := strings.TrimSpace(r.Getenv(name)); value != "" {
			return setting{value, "$" + name, true}
		}
	}
	return setting{}
}

// first returns the first that is set, so give them in their order of precedence.
func first(settings ...setting) setting {
	for _, s := range settings {
		if s.value != "" {
			return s
		}
	}
	return setting{}
}

// words splits a setting that is a list.
func (s setting) words() (all []setting) {
	for word := range strings.FieldsSeq(s.value) {
		all = append(all, setting{word, s.from, s.own})
	}
	return all
}

// noDefault is for a tool whose registry is neither configured nor to be found in its own files.
func (r *reader) noDefault(how string) {
	r.draft.Flagf("%s has no registry configured, and its default was not found in an installed copy (%s, or add the hosts)", r.tool, how)
}
