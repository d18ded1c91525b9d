package formats

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestEverydayAliasesArePlain(t *testing.T) {
	for alias := range strings.Lines(`status -sb
		log -1 HEAD
		log --graph --pretty=format:'%Cred%h%Creset -%C(yellow)%d %s (%cr) <%an>' --abbrev-commit --date=relative
		reset --soft HEAD~1
		commit --amend --no-edit --reuse-message=HEAD
		commit -s -am "work in progress"
		rebase -i --autosquash origin/main
		push --force-with-lease -u origin HEAD
		push origin HEAD:refs/for/main
		pull --rebase --prune
		diff --cached --word-diff master..HEAD
		remote -v
		config --get-regexp ^alias
		submodule update --init --recursive
		grep -Ii --heading
		stash show -p
		add --patch`) {
		if !isPlainAlias(strings.TrimSpace(alias)) {
			t.Errorf("%s is taken to act", alias)
		}
	}
}

// Git itself shows that each of these makes a file outside the repository.
func TestAnAliasThatActsIsNotPlain(t *testing.T) {
	for alias := range strings.Lines(`!touch OUT
		-c alias.b=!touch\ OUT b
		log --output=OUT
		log --out"put"=OUT
		diff --output OUT HEAD~1
		rebase --exe 'touch OUT' HEAD~1
		rebase -fx 'touch OUT' HEAD~1
		grep -O'touch OUT' a
		fetch --upload-p='touch OUT;:' .
		push --receive-pack='touch OUT;:' . HEAD:b
		ls-remote --exec='touch OUT;:' .
		format-patch -1 -oOUT
		archive -o OUT HEAD
		config --file OUT a.b c
		worktree add OUT
		difftool -y -x 'touch OUT' HEAD~1
		checkout-index -a --prefix=OUT/`) {
		dir := t.TempDir()
		out := filepath.Join(dir, "out")
		alias = strings.ReplaceAll(strings.TrimSpace(alias), "OUT", out)
		git := exec.Command("sh", "-ec", `git init -q r; cd r; for n in a ab; do echo $n >f; git add f; git commit -qm a; done; git config alias.a "$0"; git a || :`, alias)
		git.Dir, git.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "EMAIL=a@b.test", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a"}
		said, err := git.CombinedOutput()
		if _, absent := os.Stat(out); err != nil || absent != nil || isPlainAlias(alias) {
			t.Errorf("%s: plain: %v; git: %v, %v: %s", alias, isPlainAlias(alias), err, absent, said)
		}
	}
	for _, alias := range []string{"", "push https://other.test/a", "push other.test:a", "push -o a other.test:a", "commit -F ../a", "commit -t a", "tag -aF a", "diff /a b", "log '", "unknown"} {
		if isPlainAlias(alias) {
			t.Errorf("%q is taken to be plain", alias)
		}
	}
}

func FuzzAlias(f *testing.F) {
	f.Add(`log --format='%h "a"' \x`)
	f.Fuzz(func(t *testing.T, alias string) {
		if isPlainAlias(alias) && (isPlainAlias("!"+alias) || isPlainAlias(alias+" --output=a")) {
			t.Errorf("%q hides what follows it", alias)
		}
	})
}
