package run

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

// show shares something of the host's read-only, under the path given and at its real one, which it returns. That is "" if it is not shared.
func (p *Plan) show(path string) string {
	s := p.sandbox
	resolved, links, err := s.route(path)
	if err != nil || s.checkShareable(resolved) != nil || nofollow.Within(resolved, "/dev") {
		return ""
	}
	all, m := s.all(), hosts(mounts.ReadOnly, resolved)
	if !all.Shows(resolved) && !p.isMerged(resolved) {
		if info, err := os.Lstat(resolved); err != nil || p.isBroad(resolved) || !info.IsDir() && !info.Mode().IsRegular() {
			return ""
		}
		s.covers, p.unsifted = append(s.covers, m), append(p.unsifted, resolved)
	}
	for _, link := range links {
		if !all.Shows(link.Path) && !p.isMerged(link.Path) {
			s.shown = append(s.shown, link)
		}
	}
	return resolved
}

// showAt also has it at the place where a tool looks inside the sandbox.
func (p *Plan) showAt(path, inside string) {
	s := p.sandbox
	resolved := p.show(path)
	if resolved == "" {
		return
	}
	if inside != path && inside != resolved && !s.all().Shows(inside) && inside != strings.Replace(path, p.user.Home, s.homeAt, 1) {
		m := hosts(mounts.ReadOnly, resolved)
		m.Path = inside
		s.covers, p.unsifted = append(s.covers, m), append(p.unsifted, resolved)
	}
	// Skills and the like are often links into a repository of dotfiles.
	if entries, _ := os.ReadDir(resolved); !s.isTasks(resolved) && !s.shown.Shows(resolved) {
		for _, entry := range entries {
			if link := filepath.Join(resolved, entry.Name()); entry.Type() == os.ModeSymlink && !p.isSecretPlace(link) && !p.isWritten(link) {
				p.show(link)
			}
		}
	}
}

func (p *Plan) isMerged(resolved string) bool {
	return slices.ContainsFunc(p.merged, func(folder string) bool { return nofollow.Within(resolved, folder) })
}

// merge gives a folder of the private home the host's entries, by links, so that the task can install beside them.
func (p *Plan) merge(path, inside string, programsOnly bool) error {
	s := p.sandbox
	resolved, _, err := s.route(path)
	folder, isPrivate := s.inHome(s.all(), inside)
	if err != nil || !isPrivate || p.isBroad(resolved) {
		return nil //nolint:nilerr // there is nothing to show
	}
	entries, _ := os.ReadDir(resolved) // likewise
	var names []string
	for _, entry := range entries {
		if !programsOnly || !entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	// Beside the folder, a link in it that begins with .. still leads where it did.
	beside := filepath.Join(filepath.Dir(inside), ".host-"+filepath.Base(inside))
	if len(names) > 0 {
		s.covers = append(s.covers, mounts.Mount{Kind: mounts.ReadOnly, Path: beside, Source: resolved})
	}
	if p.merged = append(p.merged, inside); resolved != inside {
		p.show(path)
	}
	return s.home.Merge(folder, beside, names)
}

// isPrefix reports whether a folder with a bin in it is one that a toolchain was installed in, rather than a project or a program's own.
func (p *Plan) isPrefix(folder string) bool {
	has := func(name string) bool { return exists(filepath.Join(folder, name)) }
	return slices.ContainsFunc([]string{"lib", "lib64", "libexec", "pkg/tool"}, has) && !has(".git") && !p.isBroad(folder)
}

func isProgram(info os.FileInfo) bool {
	return info.Mode().IsRegular() && (info.Mode()&0o111 != 0 || slices.Contains([]string{".js", ".mjs", ".cjs", ".ts", ".py", ".sh", ".bash", ".rb", ".pl", ".jar", ".so"}, filepath.Ext(info.Name())))
}

// showProgram shows a file that is run, with what it is likely to need beside it.
func (p *Plan) showProgram(path string) {
	resolved, _, err := p.sandbox.route(path)
	if info, absent := os.Stat(resolved); err != nil || absent != nil || !isProgram(info) || p.isSecretPlace(resolved) {
		return
	}
	if folder := filepath.Dir(resolved); !p.sandbox.all().Shows(resolved) && !p.isMerged(resolved) {
		if before, _, found := strings.Cut(resolved, "/node_modules/"); found {
			p.show(before + "/node_modules")
		} else if filepath.Base(folder) == "bin" && p.isPrefix(filepath.Dir(folder)) {
			p.showFolder(folder)
		}
	}
	p.show(path)
}

// showFolder takes one that holds programs.
func (p *Plan) showFolder(path string) {
	resolved, _, err := p.sandbox.route(path)
	if err != nil || p.sandbox.isTasks(resolved) || p.isSecretPlace(resolved) {
		return
	} else if p.searched[resolved] { // under another name
		p.show(path)
		return
	}
	p.searched[resolved] = true
	isSystems, prefix := p.sandbox.shown.Shows(resolved) && !nofollow.Within(resolved, p.sandbox.realHome), filepath.Dir(resolved)
	isToolchain := strings.HasSuffix(resolved, "bin") && p.isPrefix(prefix)
	if isToolchain {
		p.show(prefix)
	} else if !isSystems && filepath.Base(resolved) != "shims" { // which a program has written
		p.loose = append(p.loose, resolved)
	}
	if p.show(path); isSystems && resolved != "/usr/local/bin" {
		return
	}
	entries, _ := os.ReadDir(resolved) // then it has none
	for _, entry := range entries {
		// In a toolchain, only a virtual environment's interpreter leads elsewhere.
		if entry.Type() == os.ModeSymlink && (!isToolchain || isSystems || strings.HasPrefix(entry.Name(), "python")) {
			link := filepath.Join(resolved, entry.Name())
			if target, _ := os.Readlink(link); strings.Contains(target, "/") { // or else it stays in the folder
				p.showProgram(link)
			}
		}
	}
}

func (p *Plan) mergeInstalls() (err error) {
	for _, path := range slices.Concat(p.needs.Path, p.needs.Installs) {
		for _, pair := range p.pairs(path) {
			err = errors.Join(err, p.merge(pair[0], pair[1], slices.Contains(p.needs.Path, path)))
		}
	}
	return err
}

// showTools shows what the profiles list, and the toolchains that PATH and the command lead to.
func (p *Plan) showTools() {
	var agents []string
	if p.agent != nil {
		agents = p.agent.Show
	}
	p.showAll(p.needs.Show[:len(p.needs.Show)-len(agents)])
	for _, folder := range p.searchPath() {
		if filepath.IsAbs(folder) {
			p.showFolder(folder)
		}
	}
	if command := p.launch.Command[0]; strings.Contains(command, "/") {
		p.showProgram(p.sandbox.absolute(command))
	} else {
		p.showProgram(cmp.Or(p.lookPath(command), "/"))
	}
	tools := len(p.unsifted)
	p.showAll(agents)
	p.skills = append(p.skills, p.unsifted[tools:]...)
}

func (p *Plan) showAll(paths []string) {
	for _, path := range paths {
		for _, pair := range p.pairs(path) {
			p.showAt(pair[0], pair[1])
		}
	}
}

// showScript takes a word of a command in the user's settings, such as an MCP server's. A script comes with its package.
func (p *Plan) showScript(word string) {
	for _, home := range []string{"~/", "$HOME/", "${HOME}/"} {
		if rest, found := strings.CutPrefix(word, home); found {
			word = filepath.Join(p.user.Home, rest)
		}
	}
	resolved, _, err := p.sandbox.route(word)
	if !filepath.IsAbs(word) || err != nil || p.sandbox.all().Shows(resolved) && resolved == word {
		return
	}
	if p.showProgram(word); !p.sandbox.all().Shows(resolved) || !slices.Contains(p.unsifted, resolved) {
		return
	}
	const levels = 3
	for i, dir := 0, filepath.Dir(resolved); i < levels && !p.isBroad(dir); i, dir = i+1, filepath.Dir(dir) {
		if exists(dir+"/package.json") || exists(dir+"/pyproject.toml") {
			p.show(dir)
			return
		}
	}
}
