package run

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/secret"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
	"github.com/seamwall/seamwall/pkg/internal/source/run/profile"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// settingsFolder has the run's copies of the user's settings, each under its own path. The private home has links to them.
const settingsFolder = "/run/seamwall-settings"

const maxSettings = 32 << 20 // Claude Code's state grows to megabytes

// furnish gives the sandbox its home, its variables and its settings. Call it with the user's rights.
func (p *Plan) furnish() error {
	s := p.sandbox
	note, err := s.openHome(p.project(), p.usersScratch())
	if err != nil {
		return err
	} else if note != "" {
		p.notef("%s", note)
	}
	copies := filepath.Join(p.usersScratch(), "settings")
	s.shown = append(s.shown, mounts.Mount{Kind: mounts.ReadOnly, Path: settingsFolder, Source: copies})
	if len(s.workspace) > 0 {
		p.copier.Workspace = s.workspace[0]
	}
	p.coverPlaces()
	p.passVariables()
	err = errors.Join(os.Mkdir(copies, 0o700), s.home.MakeFolder(".cache"), p.mergeInstalls(), p.keepPath())
	if p.agent != nil {
		err = errors.Join(err, p.makePipes())
	}
	// A .netrc is only for the registries that the others name.
	files := slices.Clone(p.needs.Settings)
	slices.SortStableFunc(files, func(a, b profile.File) int {
		return strings.Count(a.Format, "netrc") - strings.Count(b.Format, "netrc")
	})
	for _, f := range files {
		from := p.onHost(f.File)
		for _, path := range slices.Backward(f.From) {
			if path = p.onHost(path); exists(path) {
				from = path
			}
		}
		err = errors.Join(err, p.copySettings(f, from, p.inside(f.File), 0))
	}
	p.skills = slices.Clone(p.unsifted)
	return err
}

// some lists the first few.
func some(all []string) string {
	const few = 3
	if len(all) > few {
		return strings.Join(all[:few], ", ") + " and " + text.Count(len(all)-few, "other")
	}
	return strings.Join(all, ", ")
}

// keepPath is for login shells, in which agents run commands, and for which the system's profile sets PATH anew.
func (p *Plan) keepPath() error {
	if _, isPrivate := p.sandbox.inHome(p.sandbox.all(), p.sandbox.homeAt+"/.profile"); !isPrivate || exists(p.sandbox.home.Path+"/.profile") {
		return nil
	}
	return p.sandbox.home.Write(".profile", "PATH=${SEAMWALL_PATH:-$PATH}\n")
}

// A copying is the settings.Host of one file.
type copying struct {
	*Plan
	file         profile.File
	from, inside string
	resolved     string
	depth        int
	err          error
	trusted      *bool
}

// isTrusted reports whether the file may have other files shown or secrets lent, as no task has written it.
func (c *copying) isTrusted() bool {
	if c.trusted == nil {
		is := false
		switch c.trusted = &is; {
		case c.resolved != "" && c.isWritable(c.resolved):
			c.notef("tasks can write %s, so nothing that it names is shared or lent", c.resolved)
		case c.resolved != "" && c.isWritten(c.resolved):
			c.notef("a task wrote %s, so nothing that it names is shared or lent (read it, then: %s approve %s)", c.resolved, describe.Command(), text.ShellWord(c.resolved))
		default:
			is = true
		}
	}
	return *c.trusted
}

// paths returns a path in the file as the host and the task have it.
func (c *copying) paths(path string) (host, inside string) {
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		return filepath.Join(c.user.Home, rest), filepath.Join(c.sandbox.homeAt, rest)
	} else if filepath.IsAbs(path) {
		return path, strings.Replace(path, c.user.Home+"/", c.sandbox.homeAt+"/", 1)
	}
	return filepath.Join(filepath.Dir(c.from), path), filepath.Join(filepath.Dir(c.inside), path)
}

func (c *copying) Follow(path string) {
	if host, _ := c.paths(path); strings.ContainsRune("/~", rune((path + " ")[0])) && exists(host) && c.isTrusted() &&
		(!c.isSecretPlace(host) || !strings.Contains(string(c.read(locate("/", host), maxSiftedSize)), "PRIVATE KEY") && hosts(0, locate("/", host)).IsFile) {
		c.show(host)
	}
}

func (c *copying) Run(word string) {
	if strings.ContainsRune("/~$", rune(word[0])) && c.isTrusted() {
		c.showScript(word)
	}
}

func (c *copying) Include(pattern string) {
	const maxDepth, most = 10, 256
	host, inside := c.paths(pattern)
	matches, _ := filepath.Glob(host) // a bad pattern matches nothing
	for _, match := range matches {
		if place := filepath.Join(cmp.Or(inside[:max(strings.LastIndexByte(inside, '/'), 0)], "/"), filepath.Base(match)); c.depth < maxDepth && len(c.copied) < most && (c.file.Format == "ssh" || !c.isSecretPlace(match)) && c.isTrusted() {
			if strings.ContainsAny(filepath.Dir(pattern), "*?[") {
				_, place = c.paths(match)
			}
			c.err = errors.Join(c.err, c.copySettings(c.file, match, place, c.depth+1))
		}
	}
}

// readSettings returns nothing for a file that a task could have replaced with a link to another.
func (p *Plan) readSettings(path string) (resolved, content string) {
	if path == "" || !exists(path) {
		return "", ""
	}
	resolved, links, err := p.route(path)
	if errors.Is(err, errTasksLink) || slices.ContainsFunc(links, func(link mounts.Mount) bool { return p.isWritten(link.Path) }) {
		p.notef("%s is left out, since a task may have made a link on the way to it", path)
		return "", ""
	} else if resolved == "" {
		return "", ""
	}
	raw := p.read(resolved, maxSettings+1)
	if content, err = text.Decode(raw); err != nil || len(raw) > maxSettings {
		p.notef("%s is left out, since it is not text of up to %d MiB", path, maxSettings>>20)
		return "", ""
	}
	return resolved, content
}

func (p *Plan) route(path string) (string, mounts.List, error) {
	return cmp.Or(p.sandbox, &sandbox{workspace: p.writable}).route(path)
}

// copySettings gives the task one file.
func (p *Plan) copySettings(f profile.File, from, inside string, depth int) error {
	s := p.sandbox
	if inside == "" || p.copied[inside] || s.given.Shows(inside) {
		return nil
	}
	path, isPrivate := s.inHome(s.all(), inside)
	resolved, content := p.readSettings(from)
	if f.Set = p.valuesFor(f); resolved == "" && len(f.Set)+len(f.Add) == 0 {
		if isPrivate {
			s.home.Unlink(path, settingsFolder+inside)
		}
		return nil
	}
	if p.copied[inside] = true; isPrivate && resolved != "" && s.given.At(resolved).Path == resolved { // the caller has shared it where a variable has put it
		return s.home.Link(path, resolved)
	}
	var own string
	if isPrivate && len(f.Own) > 0 {
		own = string(s.home.Read(path, maxSettings))
	}
	c := &copying{Plan: p, file: f, from: from, inside: inside, resolved: resolved, depth: depth}
	p.copier.Place = inside
	copied, err := p.copier.Copy(f, content, own, c)
	switch isAgents, isMalformed := p.agent.has(f), err != nil; {
	case isMalformed && isAgents:
		return fmt.Errorf("%s is not valid %s, so the agent would run without your rules (mend it)", from, strings.ToUpper(f.Format))
	case isMalformed:
		p.notef("%s is left out, since it is malformed", from)
		s.covers = append(s.covers, s.cover(resolved)...)
		return c.err
	case isAgents:
		p.noteWithheld(from, copied.Withheld)
	case strings.Contains(copied.Text, "/"+secret.Withheld):
		p.noteOnce("a URL in %s has a key in its path, which cannot be lent (--ro %s gives the file as it is)", from, text.ShellWord(from))
	}
	copied.Text = p.withoutLent(copied.Text)
	if f.Format == "git" {
		p.gitConfigs = append(p.gitConfigs, copied.Text)
	}
	// A link or a variable may have put the original where the task can see it.
	if copied.Changed && s.given.At(resolved).Path != resolved {
		c.err = errors.Join(c.err, p.coverWith(resolved, copied.Text, 0o600))
	}
	switch {
	case isPrivate && len(f.Own) > 0:
		return errors.Join(c.err, s.home.Write(path, copied.Text))
	case !s.all().Shows(inside):
		s.shown = append(s.shown, mounts.Mount{Kind: mounts.Link, Path: inside, Source: settingsFolder + inside})
		_, err = p.writeCopy("settings"+inside, copied.Text, 0o600)
	}
	return errors.Join(c.err, err)
}

// valuesFor returns what is to be set in a file.
func (p *Plan) valuesFor(f profile.File) map[string]any {
	values := map[string]any{}
	for key, value := range f.Set {
		if path, is := value.(string); is && strings.HasPrefix(path, "$") {
			value = p.inside(path)
		}
		values[key] = value
	}
	maps.Copy(values, p.loginSettings[f.File])
	return values
}

// writeCopy takes a path within the user's scratch folder.
func (p *Plan) writeCopy(path, content string, mode os.FileMode) (file string, err error) {
	file = filepath.Join(p.usersScratch(), path)
	if err = os.MkdirAll(filepath.Dir(file), 0o700); err == nil {
		err = os.WriteFile(file, []byte(content), mode|0o600)
	}
	return file, err
}

// coverWith puts other content over a file of the host's, wherever the sandbox has that.
func (p *Plan) coverWith(resolved, content string, mode os.FileMode) error {
	for _, place := range p.sandbox.all().Places(resolved) {
		file, err := p.writeCopy("covers"+resolved, content, mode)
		if err != nil {
			return err
		}
		p.sandbox.covers = append(p.sandbox.covers, mounts.Mount{Kind: mounts.ReadOnly, Path: place, Source: file, IsFile: true})
	}
	return nil
}
