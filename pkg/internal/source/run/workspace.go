package run

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// defaultWorkspace returns the git work tree around dir, with its common folder
// if that is elsewhere, or else dir. It runs no git, since an earlier task may
// have written the configuration that git would obey. Nor does it climb to the
// home folder, which a task could have it do by removing its own .git.
func defaultWorkspace(dir, home string) []string {
	for top := dir; !nofollow.Within(home, top) && top != "/"; top = filepath.Dir(top) {
		dotGit := filepath.Join(top, ".git")
		if _, err := os.Lstat(filepath.Join(dotGit, "HEAD")); err == nil {
			return []string{top}
		}
		own, isLink := strings.CutPrefix(firstLine(dotGit), "gitdir: ")
		if !isLink {
			continue
		}
		// A task can point .git anywhere, so the folder must point back, and be
		// where git keeps those of its linked work trees.
		own = locate(top, own)
		common := filepath.Dir(filepath.Dir(own))
		if own != "" && !nofollow.Within(own, top) && filepath.Base(filepath.Dir(own)) == "worktrees" &&
			locate(own, firstLine(filepath.Join(own, "gitdir"))) == dotGit && locate(own, firstLine(filepath.Join(own, "commondir"))) == common {
			return []string{top, common}
		}
		if own != "" && !nofollow.Within(own, top) && strings.Contains(own, "/modules/") && workTreeOf(own) == top {
			return []string{top, own} // a submodule's
		}
		return []string{top}
	}
	return []string{dir}
}

// projectOf names the owner of a workspace's private home. A repository's work trees have the same.
func projectOf(workspace []string) string {
	if strings.Contains(workspace[len(workspace)-1], "/.git/modules/") {
		return workspace[0]
	}
	return strings.TrimSuffix(workspace[len(workspace)-1], "/.git")
}

// ProjectOf returns the project whose home a run in a folder would have, or "".
func ProjectOf(dir string) string {
	id, err := caller()
	if dir = locate("/", dir); dir == "" || err != nil {
		return ""
	}
	return projectOf(defaultWorkspace(dir, locate("/", id.Home)))
}

// workTreeOf returns the folder that a git folder's config names as its work tree, or "".
func workTreeOf(gitDir string) string {
	f, err := nofollow.Open(filepath.Join(gitDir, "config"))
	if err != nil {
		return ""
	}
	defer f.Close()
	content, _ := f.Read(formats.MaxSize) // what cannot be read names none
	entries, err := formats.ByName["git"].Entries(content, formats.Keys{{Glob: "core.worktree"}})
	if err != nil || len(entries) != 1 {
		return ""
	}
	return locate(gitDir, entries[0].Value)
}

// locate resolves a path from a folder, or returns "".
func locate(from, path string) string {
	if !filepath.IsAbs(path) {
		path = from + "/" + path
	}
	resolved, _ := nofollow.Resolve(path, func(*nofollow.File, bool) error { return nil })
	return resolved
}

// firstLine returns "" for anything but a regular file.
func firstLine(path string) string {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	content, _ := io.ReadAll(io.LimitReader(f, unix.PathMax))
	line, _, _ := strings.Cut(string(content), "\n")
	return strings.TrimSuffix(line, "\r")
}
