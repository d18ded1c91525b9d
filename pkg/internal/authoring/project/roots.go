package project

import (
	"cmp"
	"path/filepath"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/seamwall/seamwall/pkg/internal/authoring/draft"
)

// CAFiles returns the files of certificates that git, npm, pip and Cargo are configured to trust: by the user, and by a project.
func CAFiles(dir string, getenv func(string) string) (own, projects []string) {
	r := &reader{Options: Options{Dir: dir, Getenv: getenv, Root: "/"}, draft: new(draft.Draft), home: cmp.Or(getenv("HOME"), "/nonexistent"), left: maxTotal}
	var found []setting
	for _, e := range append(r.userGitEntries(), r.gitEntries(r.gitConfig(), false, 0)...) {
		if strings.HasSuffix(strings.ToLower(e.key), ".sslcainfo") {
			found = append(found, e.setting)
		}
	}
	for _, path := range []string{cmp.Or(r.env("npm_config_userconfig", "NPM_CONFIG_USERCONFIG").value, r.home+"/.npmrc"), r.system("/etc/npmrc"), filepath.Join(dir, ".npmrc")} {
		found = append(found, r.ini(path, ini.LoadOptions{KeyValueDelimiters: "="}).one("", "cafile"))
	}
	for _, config := range r.pipConfigs() {
		found = append(found, config.one("global", "cert"), config.one("install", "cert"))
	}
	found = append(found, r.toml(r.folder("CARGO_HOME", ".cargo")+"/config.toml").one("http", "cainfo"))
	for _, s := range found {
		if rest, inHome := strings.CutPrefix(s.value, "~/"); inHome {
			s.value = filepath.Join(r.home, rest)
		}
		if s.value != "" && s.own {
			own = append(own, s.value)
		} else if s.value != "" {
			projects = append(projects, s.value)
		}
	}
	return own, projects
}
