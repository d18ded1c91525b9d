//go:build guest

// Package handoff tests the guard on files that tasks wrote. It needs a kernel
// that runs LSM programs and whose mounts it may change, so it runs in guests.
package handoff

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

// task runs a script as a task in dir, which must succeed.
func task(t *testing.T, dir, script string, flags ...string) h.Run {
	t.Helper()
	run := h.Shared.Run(t, dir, append(flags, "--", "sh", "-ec", script)...)
	run.Finish(t).Want(t, 0)
	return run
}

// host runs a script in dir, as the same user but in no task.
func host(t *testing.T, dir, script string) h.Result {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "HOME=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: h.User, Gid: h.User}}
	return h.Finish(t, cmd)
}

// root runs a script in dir as root, which must succeed.
func root(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	h.Finish(t, cmd).Want(t, 0)
}

// plant is shell text that writes a script whose payload makes the file "ran".
func plant(path string) string {
	return `printf '#!/bin/sh\n: >ran\n' >` + path + "; chmod +x " + path + "\n"
}

// ran reports whether a payload has run in dir since the last call.
func ran(dir string) bool { return os.Remove(dir+"/ran") == nil }

func marked(t *testing.T, path string) bool {
	t.Helper()
	file, err := h.Shared.File(t.Context(), path)
	h.Must(t, err)
	return file.Marked
}

func wantRefused(t *testing.T, dir, script string) {
	t.Helper()
	if result := host(t, dir, script); ran(dir) || result.Status == 0 {
		t.Errorf("%s was not refused: %s", script, result)
	}
}

func wantRuns(t *testing.T, dir, script string) {
	t.Helper()
	if result := host(t, dir, script); !ran(dir) {
		t.Errorf("%s did not run: %s", script, result)
	}
}
