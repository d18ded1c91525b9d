package handoff

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/handoff/catalogue"
	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/handoff/objects"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// A subject is a file under examination. Its mark is read before its content, so
// whatever follows from the content is void if the mark's count of writes has moved on.
type subject struct {
	*nofollow.File
	mark  kernel.Mark
	match catalogue.Match

	content []byte // nil until it is read; at most a byte over formats.MaxSize
	hashed  string // its digest, once that is known
}

// examine takes the kind of config that a consumer read the file as, or 0.
func (g *Guard) examine(f *nofollow.File, kind uint32) (*subject, error) {
	mark, err := g.marks.inspect(f)
	return &subject{File: f, mark: mark, match: g.match(f.Path, kind)}, err
}

func (g *Guard) match(file string, kind uint32) catalogue.Match {
	m := g.Catalogue.Match(file)
	if kind == 0 && m.Config == nil {
		if known, found := g.includes.Get(nameOf(file)); found {
			m.Config = g.Catalogue.Match(known.Like).Config
		} else {
			kind, _ = g.noticed.Get(file)
		}
	}
	if read := g.Catalogue.Config(kind); read != nil {
		m.Config = read
	}
	return m
}

func (s *subject) read() (err error) {
	if s.content == nil && s.Is(unix.S_IFREG) {
		s.content, err = s.Read(formats.MaxSize + 1)
	}
	return err
}

// hasOneName reports whether the file's path is its only one. A mark is the same
// under every name, so what holds for one path must not count for a file with more.
func (s *subject) hasOneName() bool {
	if s.Restat() != nil || s.Stat.Nlink != 1 {
		return false
	}
	// The name that it still has could be another. A new one since then is a write.
	again, err := nofollow.Open(s.Path)
	if err != nil {
		return false
	}
	defer again.Close()
	return again.Stat.Dev == s.Stat.Dev && again.Stat.Ino == s.Stat.Ino
}

// inDependencies reports whether a file is in a folder of dependencies, below where its task worked.
func (g *Guard) inDependencies(file string) bool {
	root := path.Dir(file)
	for ; root != "/"; root = path.Dir(root) {
		if deep, _ := g.places.Get(root); deep {
			break
		}
	}
	return g.Catalogue.Dependencies(root, file) != ""
}

func exists(file string) bool {
	f, err := nofollow.Open(file)
	if err == nil {
		f.Close()
	}
	return !errors.Is(err, unix.ENOENT)
}

// whole reports whether content is all of the file.
func (s *subject) whole() bool { return s.content != nil && len(s.content) <= formats.MaxSize }

// digest is that of the content which was judged and shown, if it has been read.
// It returns "" for a file over the limit, and for a pipe or a socket.
func (s *subject) digest(limit int64) (string, error) {
	if err := s.read(); err != nil || s.hashed != "" {
		return s.hashed, err
	}
	hash := sha256.New()
	switch {
	case s.whole():
		hash.Write(s.content)
	case s.Is(unix.S_IFLNK):
		target, err := s.Target()
		if err != nil {
			return "", err
		}
		hash.Write([]byte(objects.LinkPrefix + target))
	case !s.Is(unix.S_IFREG) || s.Stat.Size > limit:
		return "", nil
	default:
		r, err := s.Reader()
		if err != nil {
			return "", err
		}
		defer r.Close()
		if n, err := io.Copy(hash, io.LimitReader(r, limit+1)); err != nil || n > limit {
			return "", err
		}
	}
	s.hashed = fmt.Sprintf("sha256:%x", hash.Sum(nil))
	return s.hashed, nil
}

// A verdict is what a config has gained, or why that cannot be told.
type verdict struct {
	gained  []formats.Entry
	problem string
	use     kernel.Uses // none if it is harmless
	asked   bool        // all that it has gained runs only when someone names it
}

func (v verdict) keys() (keys []string) {
	for _, e := range v.gained {
		if !slices.Contains(keys, e.Key) && len(keys) < maxKeys {
			keys = append(keys, e.Key)
		}
	}
	return keys
}

// isCertain reports whether a file is a config by more than its name.
func (g *Guard) isCertain(s *subject) bool {
	if _, known := g.baselines.Get(s.Path); g.Catalogue.Match(s.Path).Config == nil {
		return known // as one that is included
	}
	return !slices.ContainsFunc(s.match.Config.Layout, func(name string) bool { return !exists(path.Join(path.Dir(s.Path), name)) })
}

// judge compares a config's entries with those of its baseline.
func (g *Guard) judge(s *subject) (v verdict, err error) {
	c := s.match.Config
	if err := s.read(); err != nil {
		return v, err
	}
	switch {
	case s.Is(unix.S_IFLNK):
		v.problem = "it is a symbolic link"
	case !s.Is(unix.S_IFREG):
		v.problem = "it is not a regular file"
	default:
		entries, fault := c.Format.Entries(s.content, c.Keys)
		if fault != nil && (g.isCertain(s) || !errors.As(fault, new(*formats.SyntaxError))) {
			v.problem = fault.Error()
		}
		if v.gained = formats.Gained(entries, nil); len(entries) > 0 && s.hasOneName() {
			baseline, found := g.baselines.Get(s.Path)
			if known, included := g.includes.Get(nameOf(s.Path)); included && !found { // it may be a copy, in another work tree
				baseline, _ = g.baselines.Get(known.Path)
			}
			before, _ := c.Format.Entries(baseline, c.Keys) // what it could not read is new
			v.gained = slices.DeleteFunc(formats.Gained(entries, before), func(e formats.Entry) bool { return g.isOwnWorkTree(s, e) })
			v.asked = found && v.problem == "" && len(v.gained) > 0 && c.Keys.AreAsked(v.gained, before)
		}
	}
	if v.problem != "" || len(v.gained) > 0 {
		if v.use = kernel.UseConfig; c.Packaged && g.inDependencies(s.Path) && s.hasOneName() {
			v.use = kernel.UseScript
		}
	}
	return v, nil
}

// roleOf says how a marked file could come to run, with the verdict on a config.
func (g *Guard) roleOf(s *subject) (client.Role, verdict, error) {
	isLink, name := s.Is(unix.S_IFLNK), path.Base(s.Path)
	executable := isLink || s.Is(unix.S_IFREG) && s.Stat.Mode&0o111 != 0
	if s.match.Config != nil && (!isLink || g.isCertain(s)) {
		v, err := g.judge(s)
		switch {
		case err != nil || v.use == kernel.UseConfig && !v.asked:
			return client.RoleConfig, v, err
		case v.use != 0:
			return client.RoleScript, v, nil
		case !executable && !s.match.Startup:
			return client.RoleHarmless, v, nil
		}
	}
	role := client.RoleData
	switch {
	case s.match.Inert:
	case s.match.Hook && executable && (!g.inDependencies(s.Path) || exists(path.Join(s.Path, "../../HEAD"))):
		role = client.RoleHook
	case isLink && name == "hooks":
		role = client.RoleHook
	case s.match.Startup, isLink && g.Catalogue.NamesFolder(name):
		role = client.RoleStartup
	case isLink:
		role = client.RoleLink
	case strings.HasSuffix(name, ".so") || strings.Contains(name, ".so.") || strings.HasSuffix(name, ".node"):
		role = client.RoleLibrary
	case executable:
		role = client.RoleProgram
	case s.match.Script:
		role = client.RoleScript
	}
	return role, verdict{}, nil
}
