package run

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/home"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
	"github.com/seamwall/seamwall/pkg/policy"
)

// The system's own folders are all that a task sees of the host unasked.
var systemPlaces = strings.Fields("/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /nix /gnu /snap /sys /var/lib /var/cache /var/db /var/opt /var/empty")

// A sandbox says what the command sees of the host's files.
type sandbox struct {
	layout     layout.Layout
	user       identity
	realHome   string // the host's, with no links
	homeAt     string // where the sandbox has its own
	home       *home.Home
	throwaway  *home.Throwaway // nil unless the run is ephemeral
	workspace  []string
	writable   []string
	dir        string
	sharesHome bool

	// Of two mounts at one path, that in a later list counts.
	shown  mounts.List // by Seamwall
	covers mounts.List // over what those would show
	given  mounts.List // by the caller
	vetoes mounts.List // over whatever shares them
}

func (s *sandbox) all() mounts.List { return slices.Concat(s.shown, s.covers, s.given, s.vetoes) }

func newSandbox(opts *Options, user identity, dir string) (s *sandbox, notes []string, err error) {
	s = &sandbox{layout: opts.Layout, user: user, dir: dir, realHome: cmp.Or(locate("/", user.Home), user.Home)}
	for _, path := range systemPlaces {
		if target, err := os.Readlink(path); err == nil {
			s.shown = append(s.shown, mounts.Mount{Kind: mounts.Link, Path: path, Source: target})
			if path = locate("/", path); path != "" && !nofollow.Within(path, "/usr") && !nofollow.Within(s.realHome, path) {
				s.shown = append(s.shown, hosts(mounts.ReadOnly, path))
			}
		} else if locate("/", path) == path {
			s.shown = append(s.shown, hosts(mounts.ReadOnly, path))
		}
	}
	s.shown = append(s.shown, mounts.Mount{Kind: mounts.Empty, Path: "/run", Mode: 0o755}, mounts.Mount{Kind: mounts.Link, Path: "/var/run", Source: "../run"})
	for _, path := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
		s.shown = append(s.shown, mounts.Mount{Kind: mounts.Empty, Path: path, Mode: 0o1777})
	}
	// A system's account may have / or /bin for a home, or none.
	if s.homeAt = s.realHome; s.homeAt == "/" || s.shown.Shows(s.homeAt) && (!exists(s.homeAt) || isSystems(s.homeAt)) {
		s.homeAt, s.realHome = "/run/home", "/nonexistent"
	}

	if s.workspace = defaultWorkspace(dir, s.realHome); opts.Workspace != "" {
		workspace, err := s.resolve(opts.Workspace)
		if err != nil {
			return nil, nil, fmt.Errorf("--workspace %s: %w", opts.Workspace, err)
		}
		if s.workspace = []string{workspace}; !nofollow.Within(dir, workspace) {
			s.dir = workspace
		}
		if around := defaultWorkspace(workspace, s.realHome); around[0] == workspace {
			s.workspace = around
		}
	}
	if top := s.workspace[0]; nofollow.Within(s.own(), top) || top == "/" {
		s.workspace, s.dir = nil, s.homeAt
		notes = append(notes, fmt.Sprintf("there is no workspace, since %s holds more than a project, so the task starts in its private home (use a project's own folder)", top))
	}
	for _, path := range s.workspace {
		err, s.given = errors.Join(err, s.checkShareable(path)), append(s.given, hosts(mounts.Writable, path))
	}
	return s, notes, errors.Join(err, s.share("--rw", mounts.Writable, opts.Writable), s.share("--ro", mounts.ReadOnly, opts.Readable))
}

// isSystems reports whether a folder is one that holds the system's programs, rather than one of them.
func isSystems(path string) bool {
	return slices.Contains(systemPlaces, path) || slices.Contains(systemPlaces, strings.TrimPrefix(strings.TrimPrefix(path, "/usr/local"), "/usr")) ||
		slices.Contains([]string{"/", "/usr/local", "/usr/share", "/usr/local/share", "/usr/include", "/usr/games"}, path)
}

// hosts returns a mount of what is at a path with no links.
func hosts(kind mounts.Kind, path string) mounts.Mount {
	info, err := os.Lstat(path)
	if err == nil && info.Mode()&os.ModeDevice != 0 || nofollow.Within(path, "/dev") && !nofollow.Within(path, "/dev/shm") {
		kind = mounts.Device
	}
	return mounts.Mount{Kind: kind, Path: path, Source: path, IsFile: err == nil && !info.IsDir()}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// share takes paths that the caller has named. Of the home folder, it shares what does not begin with a dot.
func (s *sandbox) share(flag string, kind mounts.Kind, paths []string) (err error) {
	for _, path := range paths {
		target, fault := s.resolve(path)
		if fault != nil {
			err = errors.Join(err, fmt.Errorf("%s %s: %w", flag, path, fault))
			continue
		}
		targets := []string{target}
		if target == s.realHome {
			targets = nil
		}
		if nofollow.Within(s.realHome, target) {
			s.sharesHome = true
			entries, _ := os.ReadDir(s.realHome) // then it has none
			for _, entry := range entries {
				if path := filepath.Join(s.realHome, entry.Name()); entry.Name()[0] != '.' && (entry.IsDir() || entry.Type().IsRegular()) && !slices.Contains(s.workspace, path) {
					targets = append(targets, path)
				}
			}
		}
		for _, target := range targets {
			m := hosts(kind, target)
			if s.given = append(s.given, m); m.Kind == mounts.Writable && !s.isTasks(target) {
				s.writable = append(s.writable, target)
			}
		}
		if _, links, err := s.route(s.absolute(path)); err == nil {
			s.shown = append(s.shown, links...)
		}
	}
	return err
}

func (s *sandbox) absolute(path string) string {
	if rest, inHome := strings.CutPrefix(path+"/", "~/"); inHome {
		return filepath.Join(s.user.Home, rest)
	} else if !filepath.IsAbs(path) {
		return s.dir + "/" + path
	}
	return path
}

// resolve returns the real path of something to share.
func (s *sandbox) resolve(path string) (string, error) {
	path = s.absolute(path)
	target := locate("/", path)
	if target == "" {
		return "", errors.New("no such file or folder")
	}
	// An earlier task could have made the link, to have its target shared.
	for _, dir := range s.workspace {
		if nofollow.Within(filepath.Clean(path), dir) && !nofollow.Within(target, dir) {
			return "", fmt.Errorf("a link leads from the workspace to %s (name that, if you mean it)", target)
		}
	}
	return target, s.checkShareable(target)
}

func (s *sandbox) checkShareable(path string) error {
	if path == "/" || path == "/dev" || slices.ContainsFunc([]string{"/proc", "/sys", "/dev/pts", s.layout.State, s.layout.Run}, func(dir string) bool { return nofollow.Within(path, dir) }) {
		return fmt.Errorf("%s cannot be shared with the sandbox (choose another folder)", path)
	}
	return nil
}

// isTasks reports whether the task can write at a path of the host's.
func (s *sandbox) isTasks(path string) bool {
	return slices.ContainsFunc(slices.Concat(s.workspace, s.writable), func(dir string) bool { return nofollow.Within(path, dir) })
}

var errTasksLink = errors.New("a task could have made a link on the way")

// route returns the real path for an absolute one, and the links on the way. It follows none that the task can change.
func (s *sandbox) route(path string) (resolved string, links mounts.List, err error) {
	resolved, err = nofollow.Resolve(path, func(link *nofollow.File, _ bool) error {
		target, err := link.Target()
		if links = append(links, mounts.Mount{Kind: mounts.Link, Path: link.Path, Source: target}); s.isTasks(link.Path) {
			return errTasksLink
		}
		return err
	})
	return resolved, links, err
}

// inHome returns a path from the top of the private home, if it is in that and on no other mount.
func (s *sandbox) inHome(all mounts.List, path string) (string, bool) {
	rest, isBelow := strings.CutPrefix(path, s.homeAt+"/")
	return rest, isBelow && all.At(path).Source == s.home.Path
}

// homesProject gives the runs that have no workspace a home too.
func (s *sandbox) homesProject(project string) string { return cmp.Or(project, s.realHome) }

// openHome takes a folder in which the home is made if it cannot last.
func (s *sandbox) openHome(project, scratch string) (note string, err error) {
	project = s.homesProject(project)
	if s.throwaway != nil {
		s.home, err = home.Open(s.throwaway.Path, project)
	} else if s.home, err = home.Open(s.realHome, project); err != nil {
		if exists(s.realHome) {
			note = fmt.Sprintf("the task's home will not last, since it cannot be kept in yours: %v", err)
		}
		s.home, err = home.Open(scratch, project)
	}
	if err != nil {
		return "", fmt.Errorf("make the task's home: %w", err)
	}
	s.covers = append(s.covers, mounts.Mount{Kind: mounts.Writable, Path: s.homeAt, Source: s.home.Path})
	if _, links, err := s.route(s.user.Home); err == nil {
		s.shown = append(s.shown, links...)
	}
	return note, nil
}

// cover returns what hides a path of the host's, wherever the sandbox has it.
func (s *sandbox) cover(path string) (covers mounts.List) {
	resolved := locate("/", path)
	info, err := os.Stat(resolved)
	if err != nil || isSystems(resolved) || resolved == os.DevNull {
		return nil
	}
	for _, place := range s.all().Places(resolved) {
		if info.IsDir() {
			covers = append(covers, mounts.Mount{Kind: mounts.Empty, Path: place, Mode: 0o755})
		} else {
			covers = append(covers, mounts.Mount{Kind: mounts.Void, Path: place, IsFile: true})
		}
	}
	return covers
}

// own returns the folder in which Seamwall keeps the user's homes, rules and snapshots.
func (s *sandbox) own() string {
	path := filepath.Join(s.realHome, layout.UsersState)
	return cmp.Or(locate("/", path), path)
}

// coverOwn hides what is Seamwall's, and what a task that runs as root could misuse even without capabilities.
func (s *sandbox) coverOwn() {
	paths := []string{s.layout.State, s.layout.Run, policy.SecretsFolder, s.own()}
	if s.user.UID == 0 { // with a cgroup's folder it could start a process outside the task, however that is mounted
		hostKeys, _ := filepath.Glob("/etc/ssh/ssh_host_*_key")
		paths = slices.Concat(paths, hostKeys, []string{"/sys/fs/cgroup", "/sys/fs/bpf", "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private"})
	}
	for _, path := range paths {
		s.covers = append(s.covers, s.cover(path)...)
	}
}
