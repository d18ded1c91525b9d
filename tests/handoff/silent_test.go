//go:build guest

package handoff

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func TestTaskBuildsAndRunsItsOwnCode(t *testing.T) {
	dir := h.Folder(t)
	run := task(t, dir, `
		echo 'int f(void) { return 0; }' | gcc -shared -xc - -o libf.so
		echo 'int f(void); int main(void) { return f(); }' | gcc -xc - -L. -lf -o main
		LD_LIBRARY_PATH=. ./main
		`+python+`'
import _socket as s
server = s.socket(s.AF_UNIX); server.bind("own.sock"); server.listen(); s.socket(s.AF_UNIX).connect("own.sock")'
		`+plant("script")+"./script; rm ran")
	task(t, dir, "LD_LIBRARY_PATH=. ./main") // and so does the next task there
	run.WantSilence(t)
	wantRefused(t, dir, "./script")
}

func TestReadingIsNoUse(t *testing.T) {
	dir := h.Folder(t)
	host(t, dir, repo+`echo 'import sys; open(sys.argv[1]).read(); open("model.pth").read()' >read.py
		echo 'require("./data.json"); require("./package.json"); require("fs").readFileSync(process.argv[2])' >read.js`).Want(t, 0)
	run := task(t, dir, plant("script")+plant("script.sh")+`mkdir .vscode src; echo '{"tasks":[{}]}' >.vscode/tasks.json
		echo a,b >data.csv; echo {} >data.json; echo '{"scripts":{"a":"b"}}' >package.json; echo >model.pth; echo >.bashrc
		echo 'NAME=value; (' >src/config; ln -s script link; mv src source`)
	host(t, dir, `all="script script.sh .bashrc .vscode/tasks.json source/config link"
		cat $all; grep -r ran .; tar cf /tmp/$$.tar .; rm /tmp/$$.tar; rsync -a $all copy/; busybox vi -c :q script </dev/null; git add -A; git diff --cached
		/usr/bin/python3 -IS -u read.py data.csv; node read.js data.csv
		for shell in dash bash; do $shell -ec 'grep ran <script.sh; while read -r line; do test -f script; cat <data.csv; done <script; a=$(<script)'; done`).Want(t, 0)
	run.WantSilence(t)
}

func TestEverydayGitIsSilent(t *testing.T) {
	where.OneGuest(t)
	const hostsWork = "git status; git diff; git log; " + commit
	for name, before := range map[string]string{
		"in a new repository":        "",
		"beside the host's commands": "git init -q main; cd main; git config core.sshCommand ssh; git config filter.a.clean cat; git config include.path ../team; echo '[core] pager=more' >team",
	} {
		t.Run(name, func(t *testing.T) {
			dir := h.Folder(t)
			host(t, dir, before).Want(t, 0)
			run := task(t, dir, `git init -q --bare remote; git init -q main; cd main; git config user.name a; git config user.email a@b.test
				echo '[user] name=b' >>team; git add .; git commit -qm a; git remote add origin ../remote; git push -qu origin HEAD
				git worktree add -q ../linked; git -c protocol.file.allow=always submodule -q add ../remote sub`)
			host(t, dir, "cd main; "+hostsWork+"; git fetch; cd ../linked; "+hostsWork).Want(t, 0)
			run.WantSilence(t)
			h.Shared.Call(t, "review", dir).Want(t, 0, "Nothing awaits review")
		})
	}
}

func TestHostAndTaskTakeTurnsAtAConfig(t *testing.T) {
	dir := h.Folder(t)
	host(t, dir, repo).Want(t, 0)
	s := begin(t, h.Shared, dir)
	turn := func(task, hosts string) {
		t.Helper()
		s.do(t, task).Want(t, 0)
		marked(t, dir+"/.git/config") // which waits until it is judged
		host(t, dir, hosts).Want(t, 0)
	}
	for i := range h.Size(10, 10, 300) {
		turn(fmt.Sprintf("exec 3<.git/config; echo '[a] b=%d' >>.git/config", i), fmt.Sprintf("test $(git config a.b) = %d", i))
	}
	// The host's own commands become part of the baseline, however it adds them.
	turn(":", "git config core.editor ed; git status; echo '[core] pager=more' >>.git/config; git status")
	turn(":", ":")
	turn("git config user.name a", "git status")
	s.end()
	s.WantSilence(t)

	// The host mends by hand what a task has planted.
	for _, mend := range []string{"sed -i /fsmonitor/d .git/config", "grep -v fsmonitor .git/config >mended; cat mended >.git/config"} {
		task(t, dir, "git config core.fsmonitor ': >ran;:'")
		wantRefused(t, dir, "git status")
		host(t, dir, mend).Want(t, 0)
		marked(t, dir+"/.git/config")
		host(t, dir, "git status").Want(t, 0)
	}
}

func inode(t *testing.T, path string) uint64 {
	t.Helper()
	info, err := os.Stat(path)
	h.Must(t, err)
	return info.Sys().(*syscall.Stat_t).Ino
}

func TestReusedInodeNumberIsNotMarked(t *testing.T) {
	dir := mount(t, "ext4")
	task(t, dir, plant("first"))
	number := inode(t, dir+"/first")
	host(t, dir, "rm first; "+plant("second")).Want(t, 0)
	if inode(t, dir+"/second") != number {
		t.Fatal("the number was not reused, so this shows nothing")
	}
	wantRuns(t, dir, "./second")
}

func TestBtrfsSubvolumesAreApart(t *testing.T) {
	where.WithLSM(t)
	dir := mount(t, "btrfs")
	// Subvolumes can be told apart only if btrfs was loaded before the programs.
	task(t, dir, plant("early"))
	wantRefused(t, dir, "./early")
	h.Shared.Kill(t)
	h.Shared.Start(t)
	wantRefused(t, dir, "./early")

	// A snapshot shares the inode's generation as well as its number. The sync
	// begins a new generation, as the mark above holds in every subvolume.
	root(t, dir, "sync; btrfs -q subvolume create a; "+plant("a/script")+"chown -R 65534 a; btrfs -q subvolume snapshot a b")
	task(t, dir+"/a", "echo >>script")
	if inode(t, dir+"/a/script") != inode(t, dir+"/b/script") {
		t.Fatal("the numbers differ, so this shows nothing")
	}
	wantRefused(t, dir+"/a", "./script")
	wantRuns(t, dir+"/b", "./script")

	// A mark from before then is not held against a file that came later.
	root(t, dir, "btrfs -q subvolume create c; sync; "+plant("c/script")+"chown -R 65534 c")
	wantRuns(t, dir+"/c", "./script")
}

func TestFailedChangesMarkNothing(t *testing.T) {
	dir := mount(t, "ext4")
	files := []string{"roots/data", "roots/tool", "sticky/tool", "immutable", "readonly/mine", "pinned", "mine", "target", "writable-by-all"}
	root(t, dir, fmt.Sprintf(`
		mkdir roots sticky readonly full; chmod 1777 sticky; touch full/x
		for f in %s; do echo x >$f; done; chmod +x roots/tool sticky/tool; chmod 666 writable-by-all
		chown -R 65534 immutable readonly pinned mine target; chattr +i immutable; mkfifo -m 666 pipe`, strings.Join(files, " ")))
	run := task(t, dir, python+`'
import ctypes, os
libc = ctypes.CDLL(None)
def fails(call, *args):
    try: call(*args)
    except OSError: return
    raise SystemExit(f"{call.__name__}{args} worked")
for path in "roots/data", "roots/tool", "sticky/tool", "immutable", "readonly/mine", "pinned", "/usr/bin/true":
    fails(os.open, path, os.O_WRONLY); fails(os.open, path, os.O_RDONLY | os.O_TRUNC)
    fails(os.chmod, path, 0o777); fails(os.truncate, path, 0)
    fails(os.link, path, "link"); fails(os.rename, path, "renamed")
fails(os.chmod, "writable-by-all", 0o777)
fails(os.rename, "mine", "full"); fails(os.rename, "mine", "pinned"); fails(os.rename, "mine", "/tmp/x"); fails(os.link, "mine", "target")
fails(os.truncate, "mine", 1 << 60)
assert libc.renameat2(-100, b"mine", -100, b"pinned", 2) == -1
for path in "/dev/null", "pipe", "/proc/self/comm": os.write(os.open(path, os.O_RDWR), b"x")
'`, "--ro", "readonly", "--ro", "pinned")
	for _, file := range files {
		if marked(t, dir+"/"+file) {
			t.Errorf("%s is marked", file)
		}
	}
	if marked(t, "/usr/bin/true") {
		t.Error("/usr/bin/true is marked")
	}
	run.WantSilence(t)

	if result := h.Shared.Run(t, dir, "sh", "-c", "echo >/dev/null; echo x >/proc/self/comm; echo x 1<>pipe; echo >/tmp/private; echo >gone; rm gone").Finish(t); strings.Contains(result.Stderr, "wrote") {
		t.Errorf("something was marked: %s", result)
	}
	h.Shared.Run(t, dir, "chmod", "+x", "mine").Finish(t).Want(t, 0, "wrote 1 file")
	if !marked(t, dir+"/mine") {
		t.Error("the control is not marked")
	}
}

func TestMovedFolderStopsAtMounts(t *testing.T) {
	dir, other := h.Folder(t), h.Folder(t)
	root(t, dir, "mkdir -p old/mounted; "+plant(other+"/tool")+plant("old/tool")+"chown 65534 old; mount --bind -o ro "+other+" old/mounted")
	t.Cleanup(func() { root(t, dir, "umount -l */mounted") })
	task(t, dir, "mv old new")
	if !marked(t, dir+"/new/tool") || marked(t, other+"/tool") {
		t.Error("want the folder's own file marked, and not the mounted one")
	}
	wantRuns(t, dir, plant("new/later")+"new/later") // the folder's own mark is over
}

func TestScanModeOnlyKeepsTrack(t *testing.T) {
	dir := h.Folder(t)
	run := task(t, dir, plant("tool"), "--policy", h.PolicyFile(t, "{handoff: {mode: scan}}"))
	wantRuns(t, dir, "./tool")
	run.WantSilence(t)
	h.Shared.Call(t, "review", dir).Want(t, 1, "program", "/tool")
}
