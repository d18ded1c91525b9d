package run

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/internal/source/run/inside"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

// SSHAgent returns the socket of the caller's SSH agent.
func SSHAgent() (string, error) {
	socket := trust.Getenv(callersVariables(), "SSH_AUTH_SOCK")
	if socket == "" {
		return "", errors.New("--ssh-agent needs SSH_AUTH_SOCK (start an agent; from a script, call sudo with --preserve-env=SSH_AUTH_SOCK)")
	}
	if !isSocket(socket) {
		return "", fmt.Errorf("--ssh-agent: SSH_AUTH_SOCK is %s, where there is no socket", socket)
	}
	return filepath.Abs(socket)
}

func isSocket(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == os.ModeSocket
}

// showSocket takes one that the policy lists.
func (s *sandbox) showSocket(path string) {
	if resolved, links, err := s.route(path); err == nil && filepath.IsAbs(path) && isSocket(resolved) && s.checkShareable(resolved) == nil {
		s.shown, s.given = append(s.shown, links...), append(s.given, hosts(mounts.ReadOnly, resolved))
	}
}

// closeSockets stands in for the kernel's guard where there is none. It covers each of the host's that the task could see.
func (p *Plan) closeSockets() error {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return fmt.Errorf("list the host's sockets: %w", err)
	}
	const pathColumn = 7
	s, allowed, seen := p.sandbox, slices.Concat(p.rules.Sockets.Allow, p.savedSockets), map[string]bool{}
	var buses []string
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) <= pathColumn || seen[fields[pathColumn]] {
			continue
		}
		path := strings.Join(fields[pathColumn:], " ")
		if seen[path] = true; strings.HasPrefix(path, "@/tmp/") && !slices.Contains(allowed, path) {
			buses = append(buses, path)
		}
		if resolved := locate("/", path); path[0] == '/' && isSocket(resolved) && s.given.At(resolved).Path != resolved {
			s.vetoes = append(s.vetoes, s.cover(resolved)...)
		}
	}
	p.launch.OwnSockets = inside.CanScopeSockets() && !slices.ContainsFunc(allowed, func(socket string) bool { return socket[0] == '@' })
	if !p.launch.OwnSockets && len(buses) > 0 {
		p.notef("the task can reach abstract sockets such as %s, since nothing here can refuse them (that needs the bpf LSM, or Landlock on Linux 6.12 and no @name in the policy)", buses[0])
	}
	return nil
}
