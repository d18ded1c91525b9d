package inspect

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/authoring/risk"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// Limits on how much of a sandbox's files is looked at.
const (
	maxViews   = 16
	maxMounts  = 256
	maxEntries = 20_000 // of one folder, the nearest first
	maxNearby  = 2_000  // of a usual place for sockets or keys
)

// Where sockets and keys usually are, with how deep.
var usualPlaces = map[string]int{"/run": 5, "/var/run": 5, "/tmp": 2, "/etc/kubernetes": 1, "/etc/rancher": 2, "/etc/ssh": 1, "/var/lib/kubelet": 1}

// A sight is the files as one process has them.
type sight struct {
	*inspector
	uid    int
	root   *nofollow.File
	mounts table
	looked map[string]bool
}

type opener func() (*nofollow.File, error)

func permits(f *nofollow.File, mode uint32) bool {
	return unix.Faccessat2(f.FD, "", mode, unix.AT_EMPTY_PATH|unix.AT_EACCESS) == nil
}

func (in *inspector) files(processes []*process) {
	hosts, err := readTable("/proc/self/mountinfo")
	var viewed []*process
	for _, p := range processes {
		if slices.ContainsFunc(viewed, p.seesAs) {
			continue
		} else if viewed = append(viewed, p); len(viewed) > maxViews {
			in.uncheckedf("the files were looked at for only %d of its users and mount namespaces", maxViews)
			return
		}
		alike := slices.DeleteFunc(slices.Clone(processes), func(other *process) bool { return !p.seesAs(other) })
		failed := err
		for _, one := range alike { // one may exit meanwhile
			if failed = cmp.Or(err, in.filesOf(one, alike, hosts)); failed == nil {
				break
			}
		}
		if failed != nil {
			in.uncheckedf("the files of process %d could not be looked at: %v", p.pid, failed)
		}
	}
}

func (in *inspector) filesOf(p *process, alike []*process, hosts []*mountinfo.Info) (err error) {
	s := &sight{inspector: in, uid: p.user.UID, looked: map[string]bool{}}
	if s.mounts, err = tableOf(p, hosts); err != nil {
		return err
	} else if s.mounts.at("/").mayHang() {
		return errors.New("its root is served by a process, or over a network")
	}
	if s.root, err = nofollow.RootOf(p.pid); err != nil {
		return err
	}
	defer s.root.Close()
	return p.user.Do(func() error {
		s.lookNearby(alike)
		if !p.shares("mnt") {
			s.lookAtMounts()
			return nil
		}
		for _, folder := range in.Record.Writable { // all that it can write is too much
			s.lookAtShared(s.mounts.at(folder), folder)
		}
		return nil
	})
}

// hostFolders is for a task whose own view cannot be had.
func (in *inspector) hostFolders() {
	root, err := nofollow.Open("/")
	if err != nil {
		return
	}
	defer root.Close()
	whole := mount{&mountinfo.Info{Mountpoint: "/", Options: "rw"}, "/"}
	for _, folder := range in.Record.Writable {
		(&sight{in, 0, root, table{whole}, map[string]bool{}}).lookAtShared(whole, folder)
	}
}

// open returns nil for what is absent, behind a link, or not safe to touch.
func (s *sight) open(file string) *nofollow.File {
	if !path.IsAbs(file) {
		return nil
	}
	file = path.Clean(file)
	for _, m := range s.mounts {
		if m.mayHang() && nofollow.Within(file, m.Mountpoint) {
			s.uncheckedf("%s is served by a process or over a network, and was not looked into", m.Mountpoint)
			return nil
		}
	}
	f, _ := s.root.Below(file) // then it is nil
	return f
}

// walk visits a file, or what is in a folder on its own mount. It reports whether that was all.
func (s *sight) walk(top string, limit int, enter func(*nofollow.Entry) bool, visit func(string, opener)) bool {
	f := s.open(top)
	if f == nil {
		return true
	}
	defer f.Close()
	if !f.Is(unix.S_IFDIR) {
		visit(f.Path, func() (*nofollow.File, error) { return s.root.Below(f.Path) })
		return true
	}
	f.WalkMount(s.ctx, limit, func(e *nofollow.Entry) bool {
		if limit--; !e.IsFolder {
			visit(e.Path, e.Open)
		}
		return e.IsFolder && enter(e)
	})
	return limit > 0 && s.ctx.Err() == nil
}

func (s *sight) lookDown(top string, depth int) {
	if !s.walk(top, maxNearby, func(e *nofollow.Entry) bool { return strings.Count(e.Path[len(top):], "/") < depth }, s.lookAt) {
		s.uncheckedf("only the nearest %d entries of %s were looked at", maxNearby, top)
	}
}

// isWorthEntering is false of installed packages and of caches.
func (s *sight) isWorthEntering(e *nofollow.Entry) bool {
	return !isSystems(e.Path) && !s.Catalogue.IsDependencies(e.Name) && !slices.ContainsFunc([]string{
		".git/objects", "pkg/mod", "_cacache", "go-build", ".m2/repository", ".gradle/caches", ".cargo/registry", ".rustup/toolchains", "pnpm/store", ".cache/uv", ".cache/pip",
		".cache/copilot", ".host-node_modules", ".host-site-packages", "lib/python3*", ".pyenv/plugins",
	}, func(pattern string) bool { return risk.EndsWith(e.Path, pattern) })
}

// isToolchain reports whether a folder has what an installer puts in one, and is neither a project nor the root or a home.
func (s *sight) isToolchain(dir string) bool {
	has := func(name string) bool {
		f := s.open(path.Join(dir, name))
		if f != nil {
			f.Close()
		}
		return f != nil
	}
	return has("bin") && slices.ContainsFunc([]string{"include", "libexec", "pkg/tool", "conda-meta", "lib/rustlib", "lib/modules"}, has) && !has(".git") && !has("proc") && path.Base(dir) != ".local"
}

// search looks at all that is in a folder, on its own mount.
func (s *sight) search(top string) {
	enter := func(e *nofollow.Entry) bool {
		return s.isWorthEntering(e) && (e.Name == "etc" || !s.isToolchain(path.Dir(e.Path)))
	}
	if !isSystems(top) && !s.walk(top, maxEntries, enter, s.lookAt) {
		s.uncheckedf("only the nearest %d entries of %s were looked at", maxEntries, top)
	}
}

func (s *sight) lookNearby(processes []*process) {
	const maxNamed = 32
	homes, named := map[string]bool{"/root": true, s.Record.Home: true}, 0
	if f := s.open("/home"); f != nil {
		f.WalkMount(s.ctx, maxNamed, func(e *nofollow.Entry) bool { homes[e.Path] = true; return false })
		f.Close()
	}
	for _, p := range processes {
		if len(homes) < 2*maxNamed {
			homes[p.environment["HOME"]] = true
		}
		for variable, what := range fileVariables {
			for file := range strings.SplitSeq(p.environment[variable], ":") {
				if f := s.open(file); f != nil {
					s.credential(f, credential{severity: event.High, what: what})
					f.Close()
				}
				if named += min(len(file), 1); named > maxNamed*len(processes) {
					break
				}
			}
		}
		for variable, like := range map[string]string{"SSH_AUTH_SOCK": "ssh-agent", "DOCKER_HOST": "docker.sock", "CONTAINER_HOST": "podman.sock"} {
			if f := s.open(strings.TrimPrefix(p.environment[variable], "unix://")); f != nil {
				s.socket(f, like)
				f.Close()
			}
		}
	}
	for _, place := range slices.Sorted(maps.Keys(usualPlaces)) {
		s.lookDown(place, usualPlaces[place])
	}
	for _, home := range slices.Sorted(maps.Keys(homes)) {
		if path.IsAbs(home) && home != "/" {
			s.search(home)
		}
	}
}

// lookAt goes by a file's name in the sandbox, and by its name on the host.
func (s *sight) lookAt(file string, open opener) {
	onHost := file
	if m := s.mounts.at(file); m.host != "" {
		onHost = m.hostPath(file)
	}
	kinds := credentialsNamed(file)
	if gives, _ := risk.Socket(file); onHost != file {
		if kinds = append(kinds, credentialsNamed(onHost)...); gives != "" {
			onHost = file
		}
	}
	if s.looked[file] {
		return
	}
	if f, err := open(); err == nil { // a mount of one file opens only as a mount
		s.looked[file] = true
		defer f.Close()
		s.socket(f, onHost)
		s.credential(f, kinds...)
	}
}

// socket reports one of the host's, which is what its other name says.
func (s *sight) socket(f *nofollow.File, like string) {
	gives, severity := risk.Socket(like)
	m := s.mounts.at(f.Path)
	if gives == "" || !f.Is(unix.S_IFSOCK) || m.host == "" {
		return
	}
	// A read-only mount does not stand in a connection's way, and is only looked at once the mode has passed.
	if err := unix.Faccessat2(f.FD, "", unix.W_OK, unix.AT_EMPTY_PATH|unix.AT_EACCESS); err != nil && !errors.Is(err, unix.EROFS) {
		return
	}
	detail := "it can use " + gives
	if holds(s.Sockets) && !slices.Contains(s.Record.Effective().Spec.Sockets.Allow, m.hostPath(f.Path)) {
		severity, detail = event.Medium, "only the guard on sockets keeps it from "+gives
	}
	s.add(severity, event.CheckSocket, f.Path, detail, "do not mount or share it")
}
