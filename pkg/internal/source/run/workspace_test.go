package run

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

// Whatever a task leaves in its workspace, the next one gets no more than that to write.
func FuzzWorkspace(f *testing.F) {
	f.Add("gitdir: ../other/.git/worktrees/w\n", "$TOP/.git", "../..", "[core]\nworktree=$TOP")
	f.Add("gitdir: worktrees/modules/../w", "../../.git", "../../..", "[core]\nworktree=../..")
	root := locate("/", f.TempDir())
	top := root + "/top"
	for _, dir := range []string{top + "/worktrees/w", top + "/worktrees/modules", root + "/other/.git/worktrees/w", root + "/other/.git/modules/m"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			f.Fatal(err)
		}
	}
	f.Fuzz(func(t *testing.T, dotGit, back, common, config string) {
		var err error
		for name, content := range map[string]string{".git": dotGit, "worktrees/w/gitdir": back, "worktrees/w/commondir": common, "worktrees/w/config": config} {
			err = errors.Join(err, os.WriteFile(top+"/"+name, []byte(strings.ReplaceAll(content, "$TOP", top)), 0o644))
		}
		if got := defaultWorkspace(top, root); err != nil || !slices.Equal(got, []string{top}) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}
