package run

import (
	"path/filepath"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/authoring/project"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

// trusted is what the user's programs trust before they are told of a task's CA.
type trusted struct {
	system     trust.Roots
	systemFile string
	own        trust.Roots // that the user's variables and configs name
	projects   trust.Roots // that the project's configs do, which a task may have written
}

func (p *Plan) trusted() (t trusted, err error) {
	const host = trust.Tree("/")
	dir := p.launch.Dir
	read := func(files []string) trust.Roots {
		for i, file := range files {
			files[i] = locate(dir, file)
		}
		return host.Roots(files...)
	}
	err = p.user.rights().Do(func() error {
		own, projects := project.CAFiles(append(p.writable, dir)[0], func(name string) string { return p.Getenv(name) })
		t.system, t.systemFile = host.System()
		t.own, t.projects = read(append(own, trust.Named(append(slices.Clip(p.hostEnv), p.env...))...)), read(projects)
		return nil
	})
	return t, err
}

// trust writes the files with which the command trusts a CA too. It returns where the command sees them.
func (p *Plan) trust(t trusted, ca string) (seenAt string, err error) {
	folder := filepath.Join(p.folder, "trust")
	if seenAt = folder; p.sandbox != nil {
		seenAt = trust.Folder
		p.sandbox.shown = append(p.sandbox.shown, mounts.Mount{Kind: mounts.ReadOnly, Path: seenAt, Source: folder})
		if system := locate("/", t.systemFile); t.systemFile != "" { // for the programs that read no variable
			p.sandbox.vetoes = append(p.sandbox.vetoes, mounts.Mount{Kind: mounts.ReadOnly, Path: system, Source: filepath.Join(folder, trust.Bundle), IsFile: true})
		}
	}
	return seenAt, trust.Write(folder, seenAt, t.system, trust.Roots{}.With([]byte(ca)).With(t.own.PEM()).With(t.projects.PEM()))
}
