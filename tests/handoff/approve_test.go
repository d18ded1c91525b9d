//go:build guest

package handoff

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

func TestWhyAndApprove(t *testing.T) {
	dir := h.Folder(t)
	path := dir + "/script"
	run := task(t, dir, plant("script"))
	content, err := os.ReadFile(path)
	h.Must(t, err)
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(content))
	h.Shared.Call(t, "why", path).Want(t, 1, "written by task "+run.ID, "executing it is refused", "approve --digest "+digest+" "+path)
	h.Shared.Call(t, "why", "/usr/bin/true").Want(t, 0, "not marked")

	h.Shared.Call(t, "approve", path, "--digest", digest).Want(t, 0, "approved")
	wantRuns(t, dir, "./script")
	if e := run.WantEvent(t, "admin approved "+path); e.File.Digest != digest || e.Actor == nil {
		t.Errorf("got %+v", e)
	}
	h.Shared.Call(t, "why", "-o", "json", path).Want(t, 0, `"marked":false,"approved":true`)

	task(t, dir, "echo >>script")
	wantRefused(t, dir, "./script")
	h.Shared.Call(t, "approve", "--digest", digest, path).Want(t, 1, "not the one that you named")
	wantRefused(t, dir, "./script")
}

func TestApproveWaitsForTheLastWriter(t *testing.T) {
	dir := h.Folder(t)
	// The descriptor is closed, and only a shared mapping can still write.
	run := h.Shared.Run(t, dir, "sh", "-c", plant("script")+python+`'
import ctypes, os
fd = os.open("script", os.O_RDWR); ctypes.CDLL(None).mmap(None, 1, 3, 1, fd, 0); os.close(fd)
print(flush=True); os.read(0, 1)'`)
	input, err1 := run.StdinPipe()
	output, err2 := run.StdoutPipe()
	h.Must(t, err1, err2, run.Start())
	_, err := output.Read(make([]byte, 1))
	h.Must(t, err)
	h.Shared.Call(t, "approve", dir+"/script").Want(t, 1, "still open for writing")
	h.Must(t, input.Close(), run.Wait())
	h.Shared.Call(t, "approve", dir+"/script").Want(t, 0)
}

func TestOddFilesNeitherStallNorEscape(t *testing.T) {
	dir := h.Folder(t)
	const name = "a\x1b[2J'\n\xff"
	run := task(t, dir, `mkfifo pipe; ln -s loop loop; ln -s /usr/bin/true link; truncate -s 1T huge; odd=$(printf 'a\033[2J\047\n\377');`+plant(`"$odd"`))
	h.Shared.Call(t, "approve", dir+"/pipe").Want(t, 3, "not a regular file")
	h.Shared.Call(t, "why", dir+"/loop", dir, dir+"/missing").Want(t, 3, "too many levels", "a folder", "no such file")
	h.Shared.Call(t, "why", dir+"/huge").Want(t, 1, "written by")
	if _, err := h.Shared.File(t.Context(), dir+"/link"); err == nil {
		t.Error("the daemon followed a link")
	}

	wantRefused(t, dir, "./a*")
	run.WantEvent(t, "handoff denied")
	why := h.Shared.Call(t, "why", dir+"/"+name).Want(t, 1)
	if printed := why.Stdout + h.Shared.Call(t, "events", "--task", run.ID).Stdout; strings.Contains(printed, "\x1b") {
		t.Errorf("got %q", printed)
	}
	// What it suggests can be pasted into a shell.
	_, suggestion, _ := strings.Cut(why.Stdout, "sudo ")
	paste := h.Shared.Command()
	paste.Path, paste.Args = "/bin/bash", []string{"bash", "-c", suggestion}
	h.Finish(t, paste).Want(t, 0, "approved")
	wantRuns(t, dir, "./a*")
}

func TestResetLiftsMarksAndSaysSo(t *testing.T) {
	daemon, dir := h.NewDaemon(t), h.Folder(t)
	daemon.Run(t, dir, "sh", "-c", plant("script")).Finish(t).Want(t, 0)
	wantRefused(t, dir, "./script")
	daemon.Call(t, "reset").Want(t, 0)
	h.Eventually(t, func() error { // the kernel frees an unpinned link a moment later
		if result := host(t, dir, "./script"); !ran(dir) {
			return fmt.Errorf("still refused: %s", result)
		}
		return nil
	})
	daemon.Start(t).Log().WantEvent(t, "gap marks-lost")
}
