//go:build guest

// Package handoff tests the guard on files that tasks wrote. It needs a kernel
// that runs LSM programs and whose mounts it may change, so it runs in guests.
package handoff

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/seamwall/seamwall/pkg/client"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestMain(m *testing.M) { h.Main(m, checkLevel) }

// bestEffort says that the guest was booted without the bpf LSM.
var bestEffort bool

// checkLevel holds the self-test to what the kernel should be able to do.
func checkLevel() error {
	active, err1 := os.ReadFile("/sys/kernel/security/lsm")
	status, err2 := h.Shared.Status(context.Background())
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	bestEffort = !strings.Contains(string(active), "bpf")
	for _, f := range status.Features {
		if reduced := bestEffort && (f.Name == client.FeatureHandoff || f.Name == client.FeatureSockets); f.Works == reduced || reduced && f.Fallback != client.BestEffort {
			return fmt.Errorf("with the LSMs %s, the daemon found %+v", active, f)
		}
	}
	return nil
}

// strict returns the flags for a policy that names enforce. Without the bpf LSM
// that must not start, and the test ends there.
func strict(t *testing.T, spec string) []string {
	t.Helper()
	flags := []string{"--policy", h.PolicyFile(t, spec)}
	if bestEffort {
		h.Shared.Run(t, "", append(flags, "true")...).Finish(t).Want(t, 125, "requires the")
		t.Skip("such a policy is refused here, as it should be")
	}
	return flags
}

// A session is a task that runs scripts on request.
type session struct {
	h.Run
	input  io.WriteCloser
	output *bufio.Reader
}

func begin(t *testing.T, daemon *h.Daemon, dir string, flags ...string) *session {
	t.Helper()
	s := &session{Run: daemon.Run(t, dir, append(flags, "--quiet", "--", "sh")...)}
	input, err1 := s.StdinPipe()
	output, err2 := s.StdoutPipe()
	s.Stderr = os.Stderr // which has only why it cannot start
	h.Must(t, err1, err2, s.Start())
	s.input, s.output = input, bufio.NewReader(output)
	t.Cleanup(s.end)
	s.do(t, ":").Want(t, 0)
	return s
}

func (s *session) do(t *testing.T, script string) (result h.Result) {
	t.Helper()
	fmt.Fprintf(s.input, "(set -e\n%s\n) </dev/null 2>&1; echo \"\nstatus $?\"\n", script)
	for {
		line, err := s.output.ReadString('\n')
		h.Must(t, err)
		if _, err := fmt.Sscanf(line, "status %d", &result.Status); err == nil {
			return result
		}
		result.Stdout += line
	}
}

func (s *session) end() {
	_ = s.input.Close()
	_ = s.Wait() // a second call does nothing
}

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
	return h.Finish(t, hostCommand(dir, "sh", "-ec", script))
}

func hostCommand(dir, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin:/usr/local/bin:" + h.Public, "HOME=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: h.User, Gid: h.User}}
	return cmd
}

// root runs a script in dir as root, which must succeed.
func root(t testing.TB, dir, script string) {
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

func marked(t testing.TB, path string) bool {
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

// mount makes a file system in a file, and returns a folder in it that the user owns.
func mount(t testing.TB, kind string) string {
	t.Helper()
	dir := h.Folder(t)
	root(t, dir, "truncate -s 4G image; mkfs."+kind+" -q "+small[kind]+" image; modprobe -d /run/kernel loop; mkdir fs; mount -o loop"+map[string]string{"ext4": ",noinit_itable"}[kind]+" image fs; chown 65534 fs")
	t.Cleanup(func() { root(t, dir, "umount -l fs; rm image") })
	return dir + "/fs"
}

// small keeps what making a file system writes short.
var small = map[string]string{"ext4": "-J size=8 -N 1100000 -E lazy_itable_init=1,nodiscard", "xfs": "-d size=300m"}

const (
	python = "/usr/bin/python3 -ISc "
	commit = "git -c user.name=a -c user.email=a@b.test commit -q --allow-empty -m a"
	// repo makes a repository with one file, which has changed since its commit.
	repo = "git init -q --template= .; mkdir .git/hooks .git/info; echo 1 >f; git add f; " + commit + "; echo 2 >>f\n"
)
