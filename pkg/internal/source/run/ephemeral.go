package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/home"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

// makeEphemeral copies the workspace and the project's home, for the task to have in their places.
func (p *Plan) makeEphemeral(ctx context.Context) error {
	s := p.sandbox
	if !p.opts.Ephemeral {
		return nil
	}
	var copies [][2]string
	err := p.user.rights().Do(func() (err error) {
		if s.throwaway, err = home.NewThrowaway(s.realHome); err != nil {
			return err
		}
		for i, path := range s.workspace {
			copies = append(copies, [2]string{path, s.copyOf(i)})
		}
		from, to, err := s.throwaway.Ready(s.realHome, s.homesProject(p.project()))
		if exists(from) {
			copies = append(copies, [2]string{from, to})
		}
		return err
	})
	for _, pair := range copies {
		if err != nil {
			break
		}
		cp := exec.CommandContext(ctx, systemProgram("cp"), "-a", "--reflink=auto", "--", pair[0], pair[1])
		cp.Dir, cp.Env, cp.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Credential: p.user.credential()}
		if output, failed := cp.CombinedOutput(); failed != nil {
			first, _, _ := strings.Cut(string(output), "\n")
			err = errors.Join(failed, errors.New(first))
		}
	}
	if err != nil {
		return fmt.Errorf("--ephemeral: copy the workspace and the task's home: %w", err)
	}
	return nil
}

func (id identity) credential() *syscall.Credential {
	if id.UID == os.Geteuid() {
		return nil
	}
	c := &syscall.Credential{Uid: uint32(id.UID), Gid: uint32(id.GID)}
	for _, group := range id.Groups {
		c.Groups = append(c.Groups, uint32(group))
	}
	return c
}

func (s *sandbox) copyOf(folder int) string {
	return filepath.Join(s.throwaway.Path, fmt.Sprint(folder))
}

// copied returns the place in the workspace of a path that the task has a copy of, or -1.
func (s *sandbox) copied(path string) int {
	return slices.IndexFunc(s.workspace, func(dir string) bool { return s.throwaway != nil && nofollow.Within(path, dir) })
}

// withCopies comes last, so that all else is decided by the real paths.
func (s *sandbox) withCopies(all mounts.List) mounts.List {
	for i, m := range all {
		if at := s.copied(m.Source); at >= 0 && m.Kind == mounts.Writable {
			all[i].Source = s.copyOf(at) + m.Source[len(s.workspace[at]):]
		}
	}
	return all
}

// hostsWritable returns the folders of the host's that the task can change.
func (p *Plan) hostsWritable() []string {
	return slices.DeleteFunc(slices.Clone(p.writable), func(path string) bool { return p.sandbox != nil && p.sandbox.copied(path) >= 0 })
}
