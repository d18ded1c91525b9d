package run

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

const cacheDir = "/run/cache"

// Under the home folder.
const (
	cacheFolder = ".cache"
	stateFolder = ".local/state"
)

// What sends each package manager's downloads to the cache, since the home folder is read-only.
var cacheVariables = []string{
	"XDG_CACHE_HOME=" + cacheDir, // pip, uv, Go's builds, Yarn 1, pnpm's metadata, Composer and Deno
	"npm_config_cache=" + cacheDir + "/npm",
	"YARN_GLOBAL_FOLDER=" + cacheDir + "/yarn-berry",
	"BUN_INSTALL_CACHE_DIR=" + cacheDir + "/bun",
	"GOPATH=" + cacheDir + "/go",
	"GRADLE_USER_HOME=" + cacheDir + "/gradle",
	"NUGET_PACKAGES=" + cacheDir + "/nuget",
}

// These keep their downloads beside their settings, so the cache is mounted over them.
var cacheMounts = []string{".cargo/registry", ".cargo/git", ".m2/repository"}

// ownFolder makes a folder of Seamwall's, as the user, below one in the user's
// home. Only the latter may be a link: a task can write in the former.
func (id identity) ownFolder(base, name string) (path string, err error) {
	err = id.rights().Do(func() error {
		if _, err := os.Stat(id.Home); err != nil {
			return err
		}
		if err := os.MkdirAll(filepath.Join(id.Home, base), 0o700); err != nil {
			return err
		}
		path = filepath.Join(locate(id.Home, base), "seamwall", name)
		if err := os.MkdirAll(path, 0o700); err != nil {
			return err
		}
		if locate("/", path) != path {
			return fmt.Errorf("%s holds a symbolic link", path)
		}
		return nil
	})
	return path, err
}

// addCache gives the sandbox a cache that lasts, and that only this user's tasks
// in this workspace share. Where that cannot be made, the cache is in memory.
// It returns the variables to set.
func (s *sandbox) addCache() []string {
	variables := slices.Clone(cacheVariables)
	if os.Getenv("GOMODCACHE") != "" {
		variables = append(variables, "GOMODCACHE="+cacheDir+"/go/pkg/mod")
	}
	// One that the caller has pointed at a folder which the task can write is left so.
	variables = slices.DeleteFunc(variables, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.ContainsFunc(slices.Concat(s.workspace, s.writable), func(dir string) bool { return nofollow.Within(os.Getenv(name), dir) })
	})
	if len(s.workspace) == 0 {
		return variables
	}
	name := fmt.Sprintf("%.64s-%.6x", filepath.Base(s.workspace[0]), sha256.Sum256([]byte(s.workspace[0])))
	if folder, err := s.user.ownFolder(cacheFolder, name+"/all"); err == nil {
		s.kept[cacheDir] = folder
	}
	for _, over := range cacheMounts {
		if place := locate(s.user.Home, over); place != "" {
			if folder, err := s.user.ownFolder(cacheFolder, name+"/"+over); err == nil {
				s.kept[place] = folder
			}
		}
	}
	return variables
}
