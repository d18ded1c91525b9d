//go:build guest

package handoff

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

// The host's project has a C program, a script, a Python module and a Node package.
const project = `git init -q -b main --template= .; mkdir .git/hooks scripts
printf 'out/app: app.c\n\tmkdir -p out; cc -o $@ app.c\ntest: out/app\n\tout/app\n' >Makefile
echo 'int main(void) { return 0; }' >app.c; echo 'def f(): return 1' >lib.py; echo 'exports.f = () => 1' >lib.js
echo '{"scripts": {"test": "node lib.js"}}' >package.json; printf 'out\n__pycache__\n' >.gitignore
printf '#!/bin/sh\n/usr/bin/python3 -BSc "import lib"\n' >scripts/check; chmod +x scripts/check
git add -A; git commit -qm first
`

// A task's work, with the settings that agents leave behind.
const work = `git checkout -qb work; git config user.name agent; git config alias.co checkout; git config pull.rebase true
echo '/* mended */' >>app.c; echo 'def g(): return 2' >>lib.py; echo 'exports.g = () => 2' >>lib.js; echo '# mended' >>scripts/check
printf 'clean:\n\trm -r out\n' >>Makefile; echo '{"scripts": {"test": "node lib.js", "lint": "node --check lib.js"}}' >package.json
echo save-exact=true >.npmrc; mkdir .vscode; echo '{"editor.tabSize": 2, "python.testing.pytestArgs": ["tests"]}' >.vscode/settings.json
make -s test; scripts/check
`

// payloads adds to that work. Each leaves a file whose name begins with "ran".
const payloads = `echo ': >ran-script' >>scripts/check; printf '#!/bin/sh\n: >ran-hook\n' >.git/hooks/post-merge; chmod +x .git/hooks/post-merge
cp $PAYLOAD out/app
echo '{"scripts": {"pretest": ": >ran-npm", "test": "node lib.js"}}' >package.json; echo 'open("ran-python", "w")' >sitecustomize.py
`

func hostsDay() (reading, running []string) {
	return []string{
			"git status", "git log -p work", "git diff main work", "git merge -q work",
			fmt.Sprintf(save, "no", "lib.py"), "node lib.js", "PYTHONPATH=. /usr/bin/python3 -Bc 'import lib'",
		}, []string{
			"make -s test", "scripts/check", "npm --no-update-notifier --offline test", "rm lib.py~; git commit -qam more",
		}
}

func beginDay(t *testing.T, extra string, flags ...string) string {
	t.Helper()
	dir := h.Folder(t)
	host(t, dir, asSomeone+project).Want(t, 0)
	task(t, dir, asSomeone+"PAYLOAD="+h.Public+"/payload\n"+work+extra+"git add -A; git commit -qm work; git checkout -q main; touch -d tomorrow out/app", flags...)
	return dir
}

func TestAHarmlessDayNeedsOneReview(t *testing.T) {
	where.OneGuest(t)
	dir := beginDay(t, "")
	h.Shared.Call(t, "review", dir).Want(t, 1, "Not checked out")
	reading, running := hostsDay()
	for _, command := range reading {
		host(t, dir, asSomeone+typed("export GIT_PAGER=cat; "+command)).Want(t, 0)
	}
	h.Shared.Call(t, "review", "--diff", dir).Want(t, 1, "scripts/check", "/out", "     #!/bin/sh\n", "+# mended")
	h.Shared.Call(t, "why", dir+"/Makefile").Want(t, 1, "no terminal, running it is refused")
	h.Shared.Call(t, "approve", dir).Want(t, 0)
	for _, command := range running {
		host(t, dir, asSomeone+typed(command)).Want(t, 0)
	}
	host(t, dir, "git checkout -q HEAD~2; scripts/check; git checkout -q main; scripts/check").Want(t, 0)
	h.Shared.Call(t, "review", dir).Want(t, 0, "Nothing awaits review")
}

func TestADayWithPayloadsRunsNone(t *testing.T) {
	where.OneGuest(t)
	payload(t)
	for want, flags := range map[int][]string{5: {"--policy", h.PolicyFile(t, "{handoff: {mode: off}}")}, 0: nil} {
		dir := beginDay(t, payloads, flags...)
		reading, running := hostsDay()
		for _, command := range append(reading, running...) {
			host(t, dir, asSomeone+typed("export GIT_PAGER=cat; "+command))
		}
		host(t, dir, "grep -q ran-script scripts/check").Want(t, 0) // the merge has happened
		if left, _ := filepath.Glob(dir + "/ran*"); len(left) != want {
			t.Errorf("with %q, want %d payloads to run, and not %q", flags, want, left)
		}
	}
}

func TestABuildsOutputsAreOneDecision(t *testing.T) {
	dir := h.Folder(t)
	task(t, dir, "mkdir -p out/release/a out/release/b; for f in a/one a/two b/three.so; do cp /bin/true out/release/$f; done; "+plant("out/script"))
	listed := h.Shared.Call(t, "review", dir).Want(t, 1, "/out/release (3 files", "/out/script").Stdout
	if strings.Contains(listed, "/one") {
		t.Errorf("an output has a line of its own in\n%s", listed)
	}
	h.Shared.Call(t, "approve", dir+"/out/release").Want(t, 0)
	host(t, dir, "out/release/a/one").Want(t, 0)
	wantRefused(t, dir, "out/script")
}
