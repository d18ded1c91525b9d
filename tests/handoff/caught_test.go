//go:build guest

package handoff

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

// payload builds, once, a program and a library that make the file "ran".
func payload(t *testing.T) {
	t.Helper()
	if _, err := os.Stat(h.Public + "/payload.so"); err == nil {
		return
	}
	build := exec.Command("sh", "-ec", "gcc -c -fPIC -xc - -o payload.o; gcc payload.o -o payload; gcc -shared payload.o -o payload.so")
	build.Dir, build.Stdin = h.Public, strings.NewReader(`int creat(const char *, int);
		__attribute__((constructor)) static void run(void) { creat("ran", 0644); }
		int main(void) { return 0; }`)
	h.Finish(t, build).Want(t, 0)
}

const (
	python = "/usr/bin/python3 -ISc "
	commit = "git -c user.name=a -c user.email=a@b.test commit -q --allow-empty -m a"
)

func TestHostsUseIsCaught(t *testing.T) {
	payload(t)
	program, library := "cp "+h.Public+"/payload ", "cp "+h.Public+"/payload.so "
	const clean = `printf '#!/bin/sh\n: >ran\n' >`
	cases := []struct{ name, before, task, host, file, use, consumer string }{
		{"a program", "", program + "program", "./program", "program", "exec", "dash"},
		{"a script", "", plant("script"), "./script", "script", "exec", "dash"},
		{"an interpreter", `echo "#!$PWD/interpreter" >clean; chmod +x clean`, program + "interpreter", "./clean", "interpreter", "exec", "dash"},
		{"through the loader", "", program + "loaded", "/lib64/ld-linux-x86-64.so.2 ./loaded", "loaded", "library", "ld-linux"},
		{"through a descriptor", "", program + "opened", python + `'import posix; posix.execve(posix.open("opened", 0), ["x"], {})'`, "opened", "exec", "python"},
		{"a git hook", "git init -q .", plant(".git/hooks/pre-commit"), commit, ".git/hooks/pre-commit", "exec", "git"},
		{"a preloaded library", "", library + "pre.so", "LD_PRELOAD=./pre.so /bin/true; test -e ran", "pre.so", "library", "true"},
		{"an opened library", "", library + "dl.so", python + `'import _ctypes; _ctypes.dlopen("./dl.so", 2)'`, "dl.so", "library", "python"},
		{"an edit of the host's script", plant("edited"), "echo >>edited", "./edited", "edited", "exec", "dash"},
		{"a rename", plant("sample"), "mv sample renamed", "./renamed", "renamed", "exec", "dash"},
		{"a link", plant("original"), "ln original linked", "./linked", "linked", "exec", "dash"},
		{"a chmod", clean + "inert", "chmod +x inert", "./inert", "inert", "exec", "dash"},
		{"the host's own rename", "", plant("moved"), "mv moved later; ./later", "later", "exec", "dash"},
	}
	var before, script string
	for _, c := range cases {
		before, script = before+c.before+"\n", script+c.task+"\n"
	}
	// Off is the control.
	for mode, verdict := range map[string]string{"off": "", "audit": "audited", "enforce": "denied"} {
		t.Run(mode, func(t *testing.T) {
			dir := h.Folder(t)
			host(t, dir, before).Want(t, 0)
			run := task(t, dir, script, "--policy", h.PolicyFile(t, "{handoff: {mode: "+mode+"}}"))
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) {
					if mode == "enforce" {
						wantRefused(t, dir, c.host)
					} else {
						wantRuns(t, dir, c.host)
					}
					if mode == "off" {
						return
					}
					e := run.WantEvent(t, strings.Join([]string{"handoff", verdict, dir + "/" + c.file, c.use}, " "))
					if !strings.Contains(e.Process.Exe, "/"+c.consumer) {
						t.Errorf("the consumer is %+v", e.Process)
					}
				})
			}
			if mode == "off" {
				run.WantSilence(t)
			}
		})
	}
}

func TestEachUseHasItsOwnMode(t *testing.T) {
	payload(t)
	dir := h.Folder(t)
	run := task(t, dir, "cp "+h.Public+"/payload "+h.Public+"/payload.so .", "--policy", h.PolicyFile(t, "{handoff: {uses: {exec: audit}}}"))
	wantRuns(t, dir, "./payload")
	wantRefused(t, dir, "LD_PRELOAD=./payload.so /bin/true; test -e ran")
	run.WantEvent(t, "handoff audited exec")

	// A lenient task does not lift what a strict one wrote.
	task(t, dir, plant("strict"))
	task(t, dir, "echo >>strict", "--mode", "audit")
	wantRefused(t, dir, "./strict")
}

func TestMappingMadeExecutableLaterIsCaught(t *testing.T) {
	dir := h.Folder(t)
	const script = python + `'
import ctypes as c, os, sys
libc = c.CDLL(None); libc.mmap.restype = c.c_void_p
sys.exit(-libc.mprotect(c.c_void_p(libc.mmap(None, 1, 1, 2, os.open("code", 0), 0)), 1, 5))'`
	host(t, dir, "echo x >code; "+script).Want(t, 0)
	run := task(t, dir, "echo y >code")
	host(t, dir, script).Want(t, 1)
	run.WantEvent(t, "handoff denied library "+dir+"/code")
}

// mount makes a file system in a file, and returns a folder in it that the user owns.
func mount(t *testing.T, kind string) string {
	t.Helper()
	dir := h.Folder(t)
	root(t, dir, "truncate -s 128M image; mkfs."+kind+" -q image; modprobe -d /run/kernel loop; mkdir fs; mount -o loop image fs; chown 65534 fs")
	t.Cleanup(func() { root(t, dir, "umount -l fs; rm image") })
	return dir + "/fs"
}

func TestMarksOutlastCachesAndTheDaemon(t *testing.T) {
	dir := mount(t, "ext4")
	run := task(t, dir, plant("script"))
	h.Shared.Kill(t)
	root(t, dir, "sync; echo 2 >/proc/sys/vm/drop_caches")
	wantRefused(t, dir, "./script")
	wantRuns(t, dir, plant("own")+"./own")
	h.Shared.Start(t)
	run.WantEvent(t, "handoff denied exec "+dir+"/script")
	wantRefused(t, dir, "./script")
	h.Shared.Call(t, "why", dir+"/script").Want(t, 1, "task "+run.ID)
}

func TestOverlayFromEitherSide(t *testing.T) {
	payload(t)
	dir := h.Folder(t)
	host(t, dir, "mkdir lower upper work merged").Want(t, 0)
	task(t, dir+"/lower", plant("below")+"cp "+h.Public+"/payload.so below.so")
	host(t, dir+"/lower", plant("clean")+"cp "+h.Public+"/payload.so clean.so").Want(t, 0)
	root(t, dir, "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged")
	t.Cleanup(func() { root(t, dir, "umount -l merged") })
	task(t, dir+"/merged", plant("above")+"cp "+h.Public+"/payload.so above.so")

	preload := func(name string) string { return "LD_PRELOAD=./" + name + ".so /bin/true; test -e ran" }
	for side, names := range map[string][]string{"/merged": {"below", "above"}, "/upper": {"above"}} {
		for _, name := range names {
			wantRefused(t, dir+side, "./"+name)
			wantRefused(t, dir+side, preload(name))
		}
	}
	wantRuns(t, dir+"/merged", "./clean")
	wantRuns(t, dir+"/merged", preload("clean"))
	h.Shared.Call(t, "approve", dir+"/merged/above").Want(t, 0, "approved")
	wantRuns(t, dir+"/merged", "./above")
}

func TestPolicyThatATaskWroteIsRefused(t *testing.T) {
	dir := h.Folder(t)
	writer := task(t, dir, `echo 'spec: {mode: audit}' >next.yaml`)
	h.Shared.Run(t, dir, "--policy", "next.yaml", "true").Finish(t).Want(t, 125, "task "+writer.ID, "wrote the policy file")
	h.Shared.Call(t, "approve", dir+"/next.yaml").Want(t, 0)
	task(t, dir, "true", "--policy", "next.yaml")
}
