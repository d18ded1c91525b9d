package run

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/secret"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

// isSecretPlace reports whether a path leads into one of those where programs keep credentials.
func (p *Plan) isSecretPlace(path string) bool {
	resolved := locate("/", path)
	return slices.ContainsFunc(p.secretPlaces, func(place string) bool {
		return nofollow.Within(resolved, place) && !slices.Contains(p.agentPlaces, place)
	})
}

// coverPlaces hides the user's own where a variable or a link has put it among the system's folders, or in the workspace.
func (p *Plan) coverPlaces() {
	s := p.sandbox
	for _, path := range p.needs.Secrets {
		places := []string{p.onHost(path)}
		if variable, isList := strings.CutPrefix(path, "$"); isList && !strings.Contains(variable, "/") {
			places = append(places, filepath.SplitList(p.Getenv(variable))...)
		}
		for _, place := range places {
			if resolved := locate("/", place); filepath.IsAbs(place) && resolved != "" && !isSystems(resolved) && !slices.Contains(p.secretPlaces, resolved) {
				p.secretPlaces = append(p.secretPlaces, resolved)
			}
		}
	}
	p.coverSecretPlaces()
	for variable := range p.agent.places() {
		p.agentPlaces = append(p.agentPlaces, locate("/", p.onHost("$"+variable)))
	}
	var paths []string
	for _, pair := range p.hostEnv {
		name, _, _ := strings.Cut(pair, "=")
		if _, isPlace := p.needs.Places[name]; isPlace && strings.HasPrefix(name, "XDG_") || secret.IsName(strings.TrimSuffix(name, "_FILE")) {
			p.coverIn(s.shown, p.named(name))
		} else if !p.passes(name) && !strings.HasSuffix(name, "PWD") && name != "_" {
			paths = append(paths, p.named(name))
		}
	}
	for _, folder := range []string{s.realHome, p.onHost("$XDG_CONFIG_HOME"), p.onHost("$XDG_DATA_HOME")} {
		for _, link := range linksIn(folder) {
			// What is left out of a shared home stays so where it is a link into a repository of dotfiles.
			resolved := locate("/", link)
			if paths = append(paths, link); s.sharesHome && strings.Contains(link, "/.") && s.given.At(resolved).Path != resolved && (len(s.workspace) == 0 || !nofollow.Within(resolved, s.workspace[0])) {
				s.covers = append(s.covers, s.cover(resolved)...)
			}
		}
	}
	for _, path := range paths {
		// Root owns the system too.
		if info, err := os.Stat(path); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == p.user.UID && (p.user.UID != 0 || info.Mode()&0o004 == 0) {
			p.coverIn(s.shown, path)
		}
	}
}

// coverSecretPlaces is called again once more is shown.
func (p *Plan) coverSecretPlaces() {
	for _, resolved := range p.secretPlaces {
		p.sandbox.covers = append(p.sandbox.covers, p.sandbox.cover(resolved)...)
	}
}

// linksIn looks at so few entries that a large folder costs nothing.
func linksIn(folder string) (links []string) {
	const most = 512
	f, err := os.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(most) // it may be empty
	for _, entry := range entries {
		if entry.Type() == os.ModeSymlink {
			links = append(links, filepath.Join(folder, entry.Name()))
		}
	}
	return links
}

// coverIn hides a path if it is on one of some mounts, and the caller has not shared it.
func (p *Plan) coverIn(on mounts.List, path string) {
	if resolved := locate("/", path); path != "" && on.Shows(resolved) && !p.sandbox.given.Shows(resolved) {
		p.sandbox.covers = append(p.sandbox.covers, p.sandbox.cover(resolved)...)
	}
}

// Limits on the search for secrets in what is shown.
const (
	maxSifted     = 2000 // entries of one folder, the nearest first
	maxSiftedSize = 64 << 10
)

// sift puts a copy without the secret over each small file that has one, in what has been shown unasked.
func (p *Plan) sift(ctx context.Context) error {
	for _, top := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.unsifted, p.loose)))) {
		f, err := nofollow.Open(top)
		if err != nil {
			continue // the mount says what is wrong
		}
		files, isLoose := []string{top}, slices.Contains(p.loose, top)
		// A toolchain is large, and its settings are near its top.
		isToolchain := !slices.Contains(p.skills, top) || strings.HasSuffix(top, "/node_modules") || exists(top+"/bin") && p.isPrefix(top)
		f.Walk(ctx, maxSifted, func(e *nofollow.Entry) bool {
			if e.Name == ".git" && e.IsFolder {
				p.sandbox.covers = append(p.sandbox.covers, p.sandbox.cover(e.Path)...)
			} else if !e.IsFolder && (isLoose || secret.MayBeIn(e.Name) || !isToolchain && filepath.Ext(e.Name) != "") {
				files = append(files, e.Path)
			}
			return !isLoose && !slices.Contains([]string{".git", "node_modules", ".venv"}, e.Name) && (!isToolchain || e.Path == top+"/etc" || e.Path == top+"/conf")
		})
		f.Close()
		for _, file := range files {
			if err := p.siftFile(file); err != nil {
				return err
			}
		}
	}
	if len(p.masked) > 0 {
		p.noteOnce("the task has copies without the secrets of %s (--ro shares a file as it is)", some(p.masked))
	}
	return nil
}

func (p *Plan) siftFile(file string) error {
	info, err := os.Lstat(file)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxSiftedSize || p.sandbox.given.Shows(file) {
		return nil //nolint:nilerr // it is gone
	}
	// Among loose programs, what is none is of no use to the task.
	if slices.Contains(p.loose, filepath.Dir(file)) && !isProgram(info) {
		return p.coverWith(file, "", 0)
	}
	content := p.read(file, maxSiftedSize)
	if bytes.IndexByte(content, 0) >= 0 {
		return nil
	}
	masked := p.withoutLent(secret.Mask(string(content)))
	if strings.HasPrefix(info.Name(), ".env") && !strings.Contains(info.Name(), "example") && !strings.Contains(info.Name(), "sample") {
		masked = ""
	}
	if masked == string(content) || len(p.sandbox.all().Places(file)) == 0 {
		return nil
	}
	p.masked = append(p.masked, file)
	return p.coverWith(file, masked, info.Mode().Perm())
}
