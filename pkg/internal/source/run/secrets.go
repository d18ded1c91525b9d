package run

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// maxSiblings keeps within the arguments that bubblewrap takes.
const maxSiblings = 1000

// shownBy returns the option of the mount that shows a path.
func shownBy(all []mount, path string) (option string) {
	option, longest := "--ro-bind", 0
	for _, m := range all {
		if nofollow.Within(path, m.path) && len(m.path) >= longest {
			longest, option = len(m.path), ""
			for _, bind := range []string{"--bind", "--ro-bind"} {
				if slices.Contains(m.args, bind) {
					option = bind
				}
			}
		}
	}
	return option
}

// hideSecrets covers the files of the task's credentials, whatever else shares them.
//
// A mount on a file goes when the file is replaced, as in a rotation. So if the task's user could
// read the next one, the folder is rebuilt from the entries that it has now, without the secret.
func (s *sandbox) hideSecrets(all []mount) []mount {
	var files, folders []string
	for _, secret := range s.secrets {
		file := locate("/", secret)
		info, err := os.Stat(file)
		if files = append(files, file); err == nil && (s.user.UID == 0 || info.Mode()&0o044 != 0) {
			folders = append(folders, locate("/", filepath.Dir(secret)), filepath.Dir(file))
		}
	}
	var siblings []mount
	for _, folder := range slices.Compact(slices.Sorted(slices.Values(folders))) {
		entries, err := os.ReadDir(folder)
		info, absent := os.Stat(folder)
		if err != nil || absent != nil || folder == "/" || len(entries) > maxSiblings || shownBy(slices.Concat(siblings, all), folder) != "--ro-bind" {
			continue
		}
		all = append(all, mount{folder, []string{"--perms", fmt.Sprintf("%04o", info.Mode().Perm()), "--tmpfs", folder}})
		for _, entry := range entries {
			path := filepath.Join(folder, entry.Name())
			if slices.Contains(files, path) || slices.ContainsFunc(all, func(m mount) bool { return m.path == path }) {
				continue
			} else if target, err := os.Readlink(path); err == nil {
				siblings = append(siblings, mount{path, []string{"--symlink", target, path}})
			} else {
				siblings = append(siblings, mount{path, []string{"--ro-bind", path, path}})
			}
		}
	}
	all = append(siblings, all...)
	for _, file := range files {
		if file != "" && shownBy(all, file) != "" {
			all = append(all, mount{file, []string{"--dev-bind", os.DevNull, file}})
		}
	}
	return all
}
