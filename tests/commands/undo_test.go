package commands

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/policy"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

const livedIn = `git config --global user.name Dev; git config --global user.email dev@example.test; cd app; git init -q -b main
	put src/a.txt one; put src/b.txt two; put .gitignore build; program run 'echo ran'; ln -s src/a.txt link; git add -A; git commit -qm first
	put build/ignored; put untracked; put locked/file; chmod 555 locked; put twin; ln twin src/twin; head -c 100000 /dev/urandom >big; mkdir empty; put ../outside/a.txt mine`

// state has each file's type, mode, number of names and content. It is root's view, so no mode is in its way.
func (r *resident) state(dir string) string {
	r.t.Helper()
	script := `cd "$0"; find . ! -type d -printf '%p %y %m %n %u %l\n' -o -printf '%p %m %u\n' | sort; find . -type f -print0 | sort -z | xargs -0r md5sum`
	return h.Finish(r.t, exec.Command("sh", "-ec", script, filepath.Join(r.home, dir))).Want(r.t, 0).Stdout
}

func (r *resident) wantState(dir, want string) {
	r.t.Helper()
	if got := r.state(dir); got != want {
		r.t.Fatalf("%s has\n%.3000s\nand not\n%.3000s", dir, got, want)
	}
}

// snapshot runs a script in app, and returns its task.
func (r *resident) snapshot(script string) string {
	r.t.Helper()
	run := r.prepare("app", script, "--snapshot")
	run.Finish(r.t).Want(r.t, 0, "diff "+run.ID)
	return run.ID
}

func TestUndoGivesTheWorkspaceBack(t *testing.T) {
	r := newResident(t, livedIn)
	before, outside := r.state("app"), r.state("outside")
	id := r.snapshot(`ls ~/.local/state/seamwall/snapshots 2>/dev/null && exit 1
		echo 'echo planted' >>run; rm -rf .git src build; git init -q; printf '#!/bin/sh\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; git config core.fsmonitor x
		ln -s ` + r.home + `/outside src; rm link; mkdir link; rmdir empty; echo >empty; chmod 700 locked; echo changed >locked/file; chmod 0 locked/file locked; chmod +x untracked
		mkdir -p node_modules/a; echo >node_modules/a/index.js; chmod 555 node_modules/a; mkfifo pipe; printf '\033[2J\n' >"$(printf 'odd\033\377\nname')"; echo more >>big`)
	after := r.state("app")
	shown := r.call("diff", id).Want(t, 0, "changed  app/run", "    +echo planted", "deleted  app/src/a.txt", "    -one", "made     app/.git/hooks/pre-commit", "+\tfsmonitor = x",
		"app/untracked (13 B, mode 644 → 13 B, mode 755)", "app/node_modules/ (files: 1 made,", "app/.git/ (files:", `+\x1b[2J`, "→ a link to "+r.home).Stdout
	if strings.Contains(shown, "\x1b") {
		t.Error("the task's text is not inert")
	}
	r.call("diff", "-o", "json", id, "app/run").Want(t, 0, `"change":"changed"`)
	r.call("review", "app").Want(t, 1, "pre-commit", "app/run")
	r.call("undo", "--redo", id).Want(t, 1, "has not been undone")
	r.call("undo", id, "app/absent").Want(t, 1, "changed nothing at")
	r.call("undo", id, "outside").Want(t, 2, "is not in the task's workspace")
	r.call("undo", "other").Want(t, 2, "has no snapshot")
	r.wantState("app", after)

	r.call("undo", id, "app/src/b.txt").Want(t, 0, "put back 1 file")
	r.host("grep two app/src/b.txt; test ! -e app/src/a.txt -a -p app/pipe").Want(t, 0)
	r.call("undo", id).Want(t, 0)
	r.wantState("app", before)
	r.call("review", "app").Want(t, 0, "Nothing awaits review.")
	r.host("cd app; git fsck --strict; git log --format=%s; ./run").Want(t, 0, "first\nran")
	r.call("snapshots").Want(t, 0, id, "undone")

	r.call("undo", "--redo", id).Want(t, 0)
	r.wantState("app", after)
	r.call("review", "app").Want(t, 1, "pre-commit (task "+id, "core.fsmonitor")
	r.wantState("outside", outside)

	// What one task left is marked again when another's deleting of it is undone.
	second := r.snapshot("rm -r .git/hooks run")
	r.call("undo", second).Want(t, 0)
	r.call("review", "app").Want(t, 1, "pre-commit (task "+id, "app/run (task "+id)
	if fallback(t) != policy.Scan {
		r.host("app/run").Want(t, 126)
	}
	r.call("snapshots", "remove", id, second).Want(t, 0, "removed 2")
	r.call("diff", id).Want(t, 2)
}

func TestUndoLeavesWhatTheHostWrote(t *testing.T) {
	r := newResident(t, livedIn)
	run := r.prepare("app", "for f in src/a.txt src/b.txt run made/a; do mkdir -p made; echo task >>$f; done; rm untracked; echo ready; read line", "--snapshot")
	input, err := run.StdinPipe()
	h.Must(t, err)
	begin(t, run)
	r.host("cd app; echo host >>src/a.txt; put new; sed -i s/build/host/ .gitignore").Want(t, 0)
	r.call("undo", run.ID).Want(t, 1, "still running")
	r.call("diff", run.ID).Want(t, 0, "+task", "deleted  app/untracked")
	_, err = fmt.Fprintln(input)
	h.Must(t, err, run.Wait())
	r.host("cd app; echo host >>src/b.txt; put untracked host; put made/b").Want(t, 0)

	r.call("undo", run.ID).Want(t, 1, "left app/src/a.txt: the host wrote it while the task ran", "left app/src/b.txt: the host or a later task has changed it since", "left app/untracked:")
	r.host("cd app; echo $(cat src/a.txt src/b.txt untracked .gitignore; ls made new; tail -1 run)").Want(t, 0, "one task host two task host host host new made: b echo ran")
	r.host("mv app/src/a.txt a.mine").Want(t, 0)
	r.call("undo", run.ID, "app/src/a.txt").Want(t, 0)
	r.host("echo $(cat app/src/a.txt).").Want(t, 0, "one.")
}

func TestUndoLeavesWhatTheHostMovedIn(t *testing.T) {
	r := newResident(t, livedIn)
	time.Sleep(50 * time.Millisecond) // for the clock that stamps files
	run := r.prepare("app", "mv src/a.txt src/c.txt; echo ready; until test -e outside; do sleep .05; done", "--snapshot")
	begin(t, run)
	h.Must(t, os.Rename(r.home+"/outside", r.home+"/app/outside"), run.Wait())
	r.call("undo", run.ID)
	_, kept := os.Stat(r.home + "/app/outside/a.txt")
	_, back := os.Stat(r.home + "/app/src/a.txt")
	h.Must(t, kept, back)
}

func TestUndoKeepsARepositoryWhole(t *testing.T) {
	where.Host(t)
	const work = "git switch -qc agent; echo task >>src/a.txt; git commit -qam task; git config alias.x '!x'"
	for name, c := range map[string]struct {
		task, host, want string
		status           int
	}{
		"looked at": {work, "touch src/b.txt; git status; git diff", "main first", 0},
		"fetched":   {work, "git init -q ../up; git -C ../up commit -q --allow-empty -m up; git fetch -q ../up HEAD:refs/remotes/up/main", "main first", 0},
		"committed": {work, "put host; git add host; git commit -qm host", "agent host task first", 1},
		"packed":    {work, "git gc -q", "agent task first", 1},
		"made anew": {"rm -rf .git; git init -q -b new; git add run; git commit -qm task", "git commit -q --allow-empty -m host", "new host task", 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newResident(t, livedIn)
			id := r.snapshot(c.task)
			r.host("cd app; "+c.host).Want(t, 0)
			r.call("undo", id).Want(t, c.status)
			r.host("cd app; git fsck --no-dangling; git status -s; ! git config alias.x; echo $(git branch --show-current; git log --format=%s) $(cat src/a.txt).").Want(t, 0, c.want+" one.")
		})
	}
}

func TestUndoCanBeRunAgainAfterACrash(t *testing.T) {
	where.Host(t)
	r := newResident(t, "cd app; for d in $(seq 30); do mkdir $d; seq 100 | (cd $d; split -l1); done; chmod 555 1")
	before := r.state("app")
	id := r.snapshot("chmod 755 1; for d in $(seq 10); do sed -i s/$/x/ $d/*; mv 1$d new$d; rm -rf 2$((d-1)); echo >2$((d-1)); done 2>/dev/null || true; chmod 500 2")
	kills := 0
	for delay := 20 * time.Millisecond; ; delay += delay / 3 {
		cmd := h.Shared.Command("undo", id)
		cmd.Env = append(cmd.Env, r.env...)
		h.Must(t, cmd.Start())
		time.AfterFunc(delay, func() { _ = cmd.Process.Kill() })
		if _ = cmd.Wait(); cmd.ProcessState.Exited() {
			if cmd.ProcessState.ExitCode() != 0 || kills == 0 {
				t.Fatalf("after %d kills: %s", kills, r.call("undo", id))
			}
			break
		}
		kills++
	}
	r.wantState("app", before)
}

func TestKilledRunCanBeUndone(t *testing.T) {
	r := newResident(t, livedIn)
	run := r.prepare("app", "rm run; echo task >made; echo ready; sleep 60", "--snapshot")
	begin(t, run)
	h.Must(t, run.Process.Kill())
	_ = run.Wait()
	run.WantEvent(t, "task ended")
	time.Sleep(20 * time.Millisecond) // files get their times from a coarse clock
	r.host("put app/src/a.txt host").Want(t, 0)
	r.call("undo", run.ID)
	r.host("cd app; test ! -e made; ./run; cat src/a.txt").Want(t, 0, "ran\nhost")
}

// onDisk gives a resident a home on a small file system of its own.
func onDisk(t *testing.T, mkfs string) *resident {
	t.Helper()
	r := newResident(t, "rmdir app")
	script := `PATH=$PATH:/usr/sbin; truncate -s 320M "$0.disk"; ` + mkfs + ` -q "$0.disk"; mount -o loop "$0.disk" "$0"; rm "$0.disk"; chown $1 "$0"`
	h.Finish(t, exec.Command("sh", "-ec", script, r.home, fmt.Sprint(h.User))).Want(t, 0)
	t.Cleanup(func() { h.Must(t, unix.Unmount(r.home, unix.MNT_DETACH)) })
	r.host("mkdir app; head -c 150M /dev/urandom >app/big; put app/small").Want(t, 0)
	return r
}

func TestSnapshotNeedsRoomOrReflinks(t *testing.T) {
	where.Host(t)
	r := onDisk(t, "mkfs.ext4")
	r.run("app", "touch ran", "--snapshot").Want(t, 125, "--snapshot: there is no room for 150.0 MiB")
	r.host("test ! -e app/ran; find .local/state/seamwall/snapshots -type f | wc -l").Want(t, 0, "0\n")
	r.run("app", "true", "--agent", "claude").Want(t, 0, "there is no snapshot, so this run cannot be undone")
	r.host("rm app/big").Want(t, 0)
	id := r.snapshot("head -c 200M /dev/urandom >huge; rm small")
	r.call("undo", id).Want(t, 1, "put back 1 file", "left app/huge: it could not be brought back, since there was no room")

	r = onDisk(t, "mkfs.xfs")
	before := r.state("app")
	run := r.prepare("app", "echo x | dd of=big conv=notrunc", "--snapshot")
	run.Finish(t).Want(t, 0, "taking a snapshot: 2 of 2 files, 150.0 MiB")
	r.call("undo", run.ID).Want(t, 0)
	r.wantState("app", before)
}

func TestEphemeralLeavesNothing(t *testing.T) {
	r := newResident(t, livedIn)
	r.run("app", "echo earlier >~/note").Want(t, 0)
	r.run("app", "true", "--ephemeral").Want(t, 0)
	before := r.state(".")
	r.run("app", "cat ~/note; echo later >~/note; git commit -q --allow-empty -m task; git log --format=%s; rm -rf src; mkdir -p ~/a/b; chmod 0 ~/a; chmod 555 .; echo $PWD", "--ephemeral", "--hide", "untracked", "--rw", "build").
		Want(t, 0, "earlier\ntask\nfirst\n"+r.home+"/app\n", "thrown away")
	r.wantState(".", before)
	r.call("review", "app").Want(t, 0)
	r.run("app", "true", "--ephemeral", "--snapshot").Want(t, 125, "does not go with")

	run := r.prepare("app", "echo ready; sleep 60", "--ephemeral")
	begin(t, run)
	h.Must(t, run.Process.Kill())
	_ = run.Wait()
	r.run("app", "true").Want(t, 0)
	if left, err := os.ReadDir(r.home + "/.local/state/seamwall/ephemeral"); err != nil || len(left) > 0 {
		t.Errorf("a killed run has left %v, %v", left, err)
	}
}
