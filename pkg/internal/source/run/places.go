package run

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// Getenv looks among the user's variables on the host.
func (p *Plan) Getenv(name string) string { return trust.Getenv(p.hostEnv, name) }

// named returns the path in a variable, or the first of its list, or "".
func (p *Plan) named(variable string) string {
	path, _, _ := strings.Cut(cmp.Or(p.Getenv(variable), p.Getenv(strings.ToUpper(variable))), ":")
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		return filepath.Join(p.user.Home, rest)
	} else if !filepath.IsAbs(path) {
		return ""
	}
	return filepath.Clean(path)
}

// expand takes a path as a profile has it. It returns "" if that needs a variable which is not set.
func (p *Plan) expand(path, home string, isMoved func(variable string) bool) string {
	const maxDepth = 8
	for depth := 0; depth < maxDepth && strings.HasPrefix(path, "$"); depth++ {
		variable, rest, _ := strings.Cut(path, "/")
		variable = strings.Trim(variable, "${}")
		usual, hasPlace := p.needs.Places[variable]
		if program, isPrefix := strings.CutPrefix(variable, "prefix:"); isPrefix {
			usual = strings.TrimSuffix(filepath.Dir(filepath.Dir(locate("/", p.lookPath(program)))), ".")
		} else if moved := p.named(variable); moved != "" && (!hasPlace || isMoved(variable)) {
			return filepath.Join(moved, rest)
		}
		if usual == "" {
			return ""
		}
		path = filepath.Join(usual, rest)
	}
	if rest, inHome := strings.CutPrefix(path+"/", "~/"); inHome {
		return filepath.Join(home, rest)
	} else if !filepath.IsAbs(path) {
		return ""
	}
	return path
}

// onHost returns where the user has something, wherever a variable has moved it.
func (p *Plan) onHost(path string) string {
	return p.expand(path, p.user.Home, func(string) bool { return true })
}

// inside returns where the task has it: at its usual place, unless the variable leads somewhere that the task can write.
func (p *Plan) inside(path string) string { return p.expand(path, p.sandbox.homeAt, p.leadsToTasks) }

func (p *Plan) leadsToTasks(variable string) bool { return p.sandbox.isTasks(p.named(variable)) }

var escapeGlob = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace

// pairs returns each of the host's files that a path with globs matches, beside its place inside.
func (p *Plan) pairs(path string) (pairs [][2]string) {
	fixed, glob := path, ""
	if at := strings.IndexAny(path, "*["); at >= 0 {
		at = strings.LastIndexByte(path[:at], '/')
		fixed, glob = path[:max(at, 0)], path[at+1:]
	}
	host, inside := p.onHost(fixed), p.inside(fixed)
	if host == "" || !exists(host) {
		return nil
	} else if glob == "" {
		return [][2]string{{host, inside}}
	}
	matches, _ := filepath.Glob(escapeGlob(host) + "/" + glob) // a bad pattern matches nothing
	for _, match := range matches {
		pairs = append(pairs, [2]string{match, filepath.Join(inside, match[len(host):])})
	}
	return pairs
}

// searchPath returns the folders in the user's PATH, and those where tools install, which sudo or a service may have left out.
func (p *Plan) searchPath() []string {
	folders := filepath.SplitList(cmp.Or(p.Getenv("PATH"), strings.Join(systemFolders, ":")))
	for _, folder := range p.needs.Path {
		folders = append(folders, p.onHost(folder))
	}
	return folders
}

// lookPath finds a program of the user's, or returns "".
func (p *Plan) lookPath(name string) string {
	for _, folder := range p.searchPath() {
		path := filepath.Join(folder, name)
		if info, err := os.Stat(path); err == nil && filepath.IsAbs(path) && info.Mode().IsRegular() && unix.Faccessat2(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS) == nil {
			return path
		}
	}
	return ""
}

// isBroad reports whether a folder holds the files of many programs, and so is never shown unasked.
func (p *Plan) isBroad(resolved string) bool {
	if p.broad == nil {
		p.broad = []string{"/tmp", "/var/tmp", "/run/user/x", "/dev/shm", "/mnt", "/media", "/srv", "/home", p.sandbox.home.Path}
		for _, folder := range []string{"~/.config", "~/.cache", "~/.local/share", "~/.local/state", "$XDG_CONFIG_HOME", "$XDG_CACHE_HOME", "$XDG_DATA_HOME", "$XDG_STATE_HOME", "$XDG_RUNTIME_DIR"} {
			p.broad = append(p.broad, locate("/", p.onHost(folder)))
		}
	}
	return slices.ContainsFunc(append(p.broad, p.sandbox.realHome), func(folder string) bool { return nofollow.Within(folder, resolved) })
}

// read returns nothing for anything but a regular file that can be read, at a path with no links.
func (*Plan) read(resolved string, limit int64) (content []byte) {
	if f, err := nofollow.Open(resolved); err == nil {
		defer f.Close()
		content, _ = f.Read(limit)
	}
	return content
}
