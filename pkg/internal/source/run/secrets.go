package run

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
)

// maxSiblings keeps within the arguments that bubblewrap takes.
const maxSiblings = 1000

// hideSecret covers the file of one of the task's credentials, whatever else shares it.
//
// A mount on a file goes when the file is replaced, as in a rotation. So if the task's user could
// read the next one, the folder is rebuilt from the entries that it has now, without the secret.
func (s *sandbox) hideSecret(secret string) {
	file := locate("/", secret)
	if info, err := os.Stat(file); err == nil && (s.user.UID == 0 || info.Mode()&0o044 != 0) {
		for _, folder := range slices.Compact([]string{locate("/", filepath.Dir(secret)), filepath.Dir(file)}) {
			s.rebuild(folder, file)
		}
	}
	s.vetoes = append(s.vetoes, s.cover(file)...)
}

func (s *sandbox) rebuild(folder, without string) {
	all := s.all()
	entries, err := os.ReadDir(folder)
	info, absent := os.Stat(folder)
	if on := all.At(folder); err != nil || absent != nil || len(entries) > maxSiblings || on.Kind != mounts.ReadOnly || !on.IsHosts() {
		return
	}
	s.vetoes = append(s.vetoes, mounts.Mount{Kind: mounts.Empty, Path: folder, Mode: uint32(info.Mode().Perm())})
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if path == without || all.At(path).Path == path {
			continue
		} else if target, err := os.Readlink(path); err == nil {
			s.shown = append(s.shown, mounts.Mount{Kind: mounts.Link, Path: path, Source: target})
		} else {
			s.shown = append(s.shown, mounts.Mount{Kind: mounts.ReadOnly, Path: path, Source: path, IsFile: !entry.IsDir()})
		}
	}
}
