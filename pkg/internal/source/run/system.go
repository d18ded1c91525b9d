package run

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

const passwdPath = "/etc/passwd"

// furnishSystem mends those of the system's files that would not serve inside.
func (p *Plan) furnishSystem() error {
	err := errors.Join(p.listUser(), p.copyResolvers())
	if os.Geteuid() != 0 {
		err = errors.Join(err, p.ownSSHConfig("/etc/ssh/ssh_config", 0))
	}
	if p.opts.SSHAgent != "" {
		keys, _ := filepath.Glob(filepath.Join(p.user.Home, ".ssh/*.pub")) // then there are none
		for _, key := range keys {
			p.show(key)
		}
	}
	return err
}

// listUser is for ssh and the like, which go by the user's entry, since no directory service can be reached.
func (p *Plan) listUser() error {
	id, passwd := p.user, locate("/", passwdPath)
	if id.isListed && p.sandbox.homeAt == p.sandbox.realHome {
		return nil
	}
	field := strings.NewReplacer(":", "", "\n", "").Replace
	entry := fmt.Sprintf("%s:x:%d:%d::%s:%s\n", field(cmp.Or(id.Name, "user")), id.UID, id.GID, field(p.sandbox.homeAt), field(cmp.Or(id.Shell, "/bin/sh")))
	return p.coverWith(passwd, entry+string(p.read(passwd, maxSettings)), 0o644)
}

// copyResolvers is for a resolv.conf that is a link into /run or the like. A mount of that file would go stale when it is replaced.
func (p *Plan) copyResolvers() error {
	resolved, links, err := p.sandbox.route(resolvconf.Path)
	if err != nil || len(links) == 0 {
		return nil //nolint:nilerr // there may be none
	}
	// The link may come to lead elsewhere within /etc, and this is the first place outside that.
	place := resolved
	for _, link := range links[1:] {
		if filepath.Base(link.Path) == filepath.Base(resolved) && !p.sandbox.all().Shows(link.Path) {
			place = link.Path
			break
		}
		p.sandbox.shown = append(p.sandbox.shown, link)
	}
	if p.sandbox.all().Shows(place) {
		return nil
	}
	p.sandbox.shown = append(p.sandbox.shown, mounts.Mount{Kind: mounts.Link, Path: place, Source: settingsFolder + resolvconf.Path})
	p.followsResolvers = true
	return p.updateResolvers()
}

func (p *Plan) updateResolvers() error {
	now, _ := os.ReadFile(resolvconf.Path) // then it is empty inside too
	copied := filepath.Join(p.usersScratch(), "settings", resolvconf.Path)
	if exists(copied) && bytes.Equal(now, p.read(copied, maxSettings)) {
		return nil
	}
	draft, err := p.writeCopy("settings"+resolvconf.Path+".new", string(now), 0o644)
	if err != nil {
		return err
	}
	return os.Rename(draft, copied)
}

// followResolvers returns once the context has ended.
func (p *Plan) followResolvers(ctx context.Context) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			_ = p.user.rights().Do(p.updateResolvers) // there is always another try
		}
	}
}

// ownSSHConfig is for a user namespace, in which root's files are nobody's. ssh refuses to include those.
func (p *Plan) ownSSHConfig(file string, depth int) (err error) {
	const maxDepth = 8
	resolved := locate("/", file)
	content := string(p.read(resolved, maxSiftedSize))
	if depth > 0 && content != "" {
		err = p.coverWith(resolved, content, 0o644)
	}
	for line := range strings.Lines(content) {
		words := strings.Fields(strings.Replace(line, "=", " ", 1))
		if len(words) < 2 || !strings.EqualFold(words[0], "include") || depth == maxDepth {
			continue
		}
		for _, pattern := range words[1:] {
			if pattern = strings.Trim(pattern, `"`); !filepath.IsAbs(pattern) {
				pattern = "/etc/ssh/" + pattern
			}
			matches, _ := filepath.Glob(pattern) // a bad pattern matches nothing
			for _, match := range matches {
				err = errors.Join(err, p.ownSSHConfig(match, depth+1))
			}
		}
	}
	return err
}
