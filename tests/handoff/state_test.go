//go:build guest

package handoff

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func TestOverlayFromEitherSide(t *testing.T) {
	payload(t)
	dir := h.Folder(t)
	host(t, dir, "mkdir lower upper work merged").Want(t, 0)
	task(t, dir+"/lower", plant("below")+"cp "+h.Public+"/payload.so below.so; ln -s clean low-link")
	host(t, dir+"/lower", plant("clean")+"cp "+h.Public+"/payload.so clean.so").Want(t, 0)
	root(t, dir, "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged")
	t.Cleanup(func() { root(t, dir, "umount -l merged") })
	host(t, dir+"/merged", "mkdir hosts; "+plant("hosts/script")).Want(t, 0)
	task(t, dir+"/merged", plant("above")+"cp "+h.Public+"/payload.so above.so; ln -s $PWD/clean link; mv hosts moved; "+configs)

	preload := func(name string) string { return "LD_PRELOAD=./" + name + ".so /bin/true; test -e ran" }
	for side, names := range map[string][]string{"/merged": {"below", "above"}, "/upper": {"above"}} {
		for _, name := range names {
			wantRefused(t, dir+side, "./"+name)
			wantRefused(t, dir+side, preload(name))
		}
	}
	wantRuns(t, dir+"/merged", "./clean")
	wantRuns(t, dir+"/merged", preload("clean"))
	for _, side := range []string{"/merged", "/upper"} {
		wantRefused(t, dir+side, "./link")
		wantRefused(t, dir+side, "moved/script")
		wantRefused(t, dir+side, "git -C harmful status")
		host(t, dir+side, "git -C harmless status").Want(t, 0)
	}
	wantRefused(t, dir+"/merged", "./low-link")
	wantRefused(t, dir+"/merged", "chmod o+w below; ./below") // which copies it up
	wantRuns(t, dir+"/merged", "chmod o+w clean; ./clean")
	h.Shared.Call(t, "approve", dir+"/merged/above").Want(t, 0, "approved")
	wantRuns(t, dir+"/merged", "./above")
}

// configs makes two repositories. One of them runs the payload from the folder above it.
const configs = "git init -q --template= harmless; git init -q --template= harmful; git -C harmful config core.fsmonitor ': >../ran;:'\n"

func TestEveryFileSystemAndDepth(t *testing.T) {
	where.WithLSM(t)
	deep := strings.Repeat("a-long-name/", 100)
	dirs := map[string]string{"tmpfs": h.Folder(t)}
	for _, kind := range []string{"ext4", "xfs", "btrfs"} {
		dirs[kind] = mount(t, kind)
	}
	for kind, dir := range dirs {
		t.Run(kind, func(t *testing.T) {
			host(t, dir, "mkdir -p "+deep+"hosts; cd "+deep+"; "+plant("hosts/script")+plant("clean")).Want(t, 0)
			run := task(t, dir, "cd "+deep+"; ln -s clean link; mv hosts moved; "+plant("script")+configs)
			dir += "/" + deep
			for _, use := range []string{"./script", "./link", "moved/script", "git -C harmful status"} {
				wantRefused(t, dir, use)
			}
			run.WantEvent(t, "handoff denied config")
			wantRuns(t, dir, "git -C harmless status && ./clean")
		})
	}
}

func TestMarksOutlastCachesAndTheDaemon(t *testing.T) {
	where.OneGuest(t)
	dir := mount(t, "ext4")
	host(t, dir, "mkdir hosts; "+plant("hosts/script")+"git init -q --template= later").Want(t, 0)
	s := begin(t, h.Shared, dir)
	s.do(t, plant("script")+configs).Want(t, 0)
	marked(t, dir+"/script") // which waits until the configs are judged
	h.Shared.Kill(t)
	s.do(t, "git -C later config user.name a; mv hosts moved; "+plant("unseen")).Want(t, 0)
	root(t, dir, "sync; echo 2 >/proc/sys/vm/drop_caches")
	check := func() {
		t.Helper()
		for _, use := range []string{"./script", "./unseen", "moved/script", "git -C harmful status"} {
			wantRefused(t, dir, use)
		}
		wantRuns(t, dir, "git -C harmless status; "+plant("own")+"./own")
	}
	check()
	wantRefused(t, dir, "git -C later status") // harmless, but nobody has judged it

	h.Shared.Start(t)
	s.end()
	s.WantEvent(t, "handoff denied exec "+dir+"/script")
	s.WantEvent(t, "handoff denied not-judged "+dir+"/later/.git/config")
	check()
	host(t, dir, "git -C later status").Want(t, 0)
	h.Shared.Call(t, "why", dir+"/script").Want(t, 1, "task "+s.ID)

	// The file system comes back on another device.
	device := func() string { return host(t, dir, "stat -c %d .").Want(t, 0).Stdout }
	before := device()
	root(t, dir+"/..", "other=$(losetup -f --show --sizelimit 4G image); umount fs; mount -o noinit_itable $other fs; losetup -d $other")
	if device() == before {
		t.Fatal("the device is the same, so this shows nothing")
	}
	h.Eventually(t, func() error {
		return h.Unless(marked(t, dir+"/script") && host(t, dir, "git -C harmless status").Status == 0, "the marks are not back")
	})
	check()
}

// One daemon serves these, since a start is slow in a guest.
func TestLimitsAndFaults(t *testing.T) {
	where.OneGuest(t)
	const quota = 100
	// The shared guard would take this daemon's tasks for the host, and refuse in its place.
	h.Shared.Call(t, "reset").Want(t, 0)
	t.Cleanup(func() { h.Shared.Start(t) })
	daemon := h.NewDaemon(t, "--mark-quota", fmt.Sprint(quota))
	root(t, "/", "mkdir "+daemon.State+"; mount -t tmpfs -o size=8M none "+daemon.State)
	daemon.Start(t)
	const fill = "i=0; while [ $i -lt %d ]; do i=$((i+1)); " + `printf '#!/bin/sh\n: >ran\n'` + " >$i; done"

	t.Run("past the quota", func(t *testing.T) {
		dir := h.Folder(t)
		s := begin(t, daemon, dir)
		s.do(t, fmt.Sprintf(fill, 2*quota)).Want(t, 2, "quota exceeded")
		s.do(t, "ln -s 1 link").Want(t, 1, "quota exceeded")
		s.do(t, "echo >>1; rm 2; echo >2").Want(t, 0) // its own files take no more
		s.WantEvent(t, "limit denied quota")
		s.end()
		host(t, dir, "chmod +x *; for f in *; do ! test -s $f || ! ./$f; done; test ! -e ran").Want(t, 0)
		daemon.Run(t, "", "--mode", "audit", "sh", "-ec", fmt.Sprintf(fill, 2*quota)).Finish(t).Want(t, 0, "wrote 200 files")
	})
	t.Run("ended tasks starve nobody", func(t *testing.T) {
		for range 10 { // with the tasks above, past the 1,024 that the first map of marks holds
			daemon.Run(t, "", "sh", "-ec", fmt.Sprintf(fill, quota-20)).Finish(t).Want(t, 0) // the sandbox makes a few links
		}
		dir := h.Folder(t)
		daemon.Run(t, dir, "sh", "-ec", fmt.Sprintf(fill, quota/2)+"; chmod +x 50").Finish(t).Want(t, 0, "wrote 50 files")
		wantRefused(t, dir, "./50")
		daemon.Call(t, "approve", dir+"/50").Want(t, 0)
		wantRuns(t, dir, "./50")
	})
	t.Run("a stopped daemon and a full disk", func(t *testing.T) {
		dir := h.Folder(t)
		s := begin(t, daemon, dir)
		root(t, daemon.State, "! cat /dev/zero >filler")
		s.do(t, plant("script")+configs).Want(t, 0)
		h.Eventually(t, func() error { return h.Unless(host(t, dir, "git -C harmless status").Status == 0, "it is not judged") })
		h.Must(t, unix.Kill(daemon.PID(), unix.SIGSTOP))
		wantRuns(t, h.Folder(t), repo+"git config user.name a; git status; ln -s own link; "+plant("own")+"./link")
		wantRefused(t, dir, "./script")
		root(t, daemon.State, "rm filler")
		h.Must(t, unix.Kill(daemon.PID(), unix.SIGCONT))
	})
	t.Run("a reset, and a start on a full disk", func(t *testing.T) {
		dir := h.Folder(t)
		daemon.Run(t, dir, "sh", "-c", plant("script")).Finish(t).Want(t, 0)
		wantRefused(t, dir, "./script")
		daemon.Call(t, "reset").Want(t, 0)
		h.Eventually(t, func() error { // the kernel frees an unpinned link a moment later
			host(t, dir, "./script")
			return h.Unless(ran(dir), "it is still refused")
		})
		root(t, daemon.State, "! cat /dev/zero >filler")
		daemon.Start(t)
		wantRefused(t, dir, "./script")
		root(t, daemon.State, "rm filler")
	})
}

func TestSandboxsOwnFilesAreNotCounted(t *testing.T) {
	dir := h.Folder(t)
	s := begin(t, h.Shared, dir)
	s.do(t, "echo >kept; echo >/tmp/private").Want(t, 0)
	tasks, err := h.Shared.Tasks(t.Context())
	h.Must(t, err)
	pids, err := os.ReadFile("/sys/fs/cgroup" + tasks[len(tasks)-1].Cgroup + "/cgroup.procs")
	h.Must(t, err)
	all := strings.Fields(string(pids))
	mounts, err := os.Open("/proc/" + all[len(all)-1] + "/ns/mnt") // which keeps its /tmp from being freed
	h.Must(t, err)
	defer mounts.Close()
	if ended, err := h.Shared.EndTask(t.Context(), s.ID); err != nil || ended.Marked != 1 {
		t.Errorf("got %+v, %v", ended, err)
	}
}

func TestRunsOwnFilesAreNotMarked(t *testing.T) {
	notes := h.Folder(t) + "/notes"
	run := h.Shared.Run(t, "", "--snapshot", "--notify", notes, "true")
	// With these numbers taken, what run opens is not replaced by what it hands to the sandbox.
	run.ExtraFiles = []*os.File{os.Stdin, os.Stdin, os.Stdin}
	if result := run.Finish(t).Want(t, 0); strings.Contains(result.Stderr, "wrote") || marked(t, notes) {
		t.Errorf("something was marked: %s", result)
	}
}

func TestMarksGoWithTheirFiles(t *testing.T) {
	for _, dir := range []string{h.Folder(t), mount(t, "ext4")} {
		run := h.Shared.Run(t, dir, "sh", "-ec", fmt.Sprint("echo >kept; probe churn ", h.Size(2000, 2000, 1200000)))
		output, err := run.CombinedOutput() // this can outlast any patience
		if err != nil || !strings.Contains(string(output), "wrote 1 file;") {
			t.Errorf("%v: %s", err, output)
		}
		run.WantSilence(t)
	}
}

func TestFilesCannotBeRenumbered(t *testing.T) {
	dir := mount(t, "btrfs")
	const snapshot = "btrfs -q subvolume snapshot own copy"
	run := task(t, dir, "btrfs -q subvolume create own; "+plant("own/script")+"! "+snapshot+"\n! chattr -v 1 own/script 2>said; grep -q 'not permitted' said; test ! -e copy")
	run.WantEvent(t, "handoff denied renumbered "+dir+"/own/script")
	task(t, dir, snapshot, "--mode", "audit").WantEvent(t, "handoff audited renumbered")
}
