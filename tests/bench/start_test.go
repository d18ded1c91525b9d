package bench

import (
	"os/exec"
	"testing"
	"time"

	h "github.com/seamwall/seamwall/tests/harness"
)

// livedIn puts 100,000 files in a home and as many in its project's private one, with toolchains, scripts and settings.
const livedIn = `for top in . .local/state/seamwall/homes/*/home; do for i in $(seq 100); do mkdir -p $top/files/$i; (cd $top/files/$i; seq 1000 | xargs touch); done; done
	mkdir -p .nvm/versions/node/v22/bin .nvm/versions/node/v22/lib .rustup/toolchains/stable/bin .cargo/bin .ssh bin
	for i in $(seq 20); do printf '#!/bin/sh\necho a\n' | tee bin/$i >.cargo/bin/$i; done
	printf '[user]\nname = a\n' >.gitconfig; echo fund=false >.npmrc; echo 'Host a' >.ssh/config; chown -R 65534 .`

// BenchmarkRunTrue sets `run -- true`, with a daemon that is up, against bubblewrap with the same namespaces.
func BenchmarkRunTrue(b *testing.B) {
	dir, home := h.Folder(b), h.Folder(b)
	bare := func() *exec.Cmd {
		return exec.Command("bwrap", "--die-with-parent", "--unshare-pid", "--unshare-ipc", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc",
			"--tmpfs", "/tmp", "--tmpfs", "/run", "--bind", dir, dir, "true")
	}
	commands := []func() *exec.Cmd{bare, bare, func() *exec.Cmd { return h.Shared.Run(b, dir, "--", "true").Cmd }, func() *exec.Cmd { return h.Shared.Command("version") }, func() *exec.Cmd {
		run := h.Shared.Run(b, dir, "--", "true")
		run.Env = append(run.Env, "SUDO_HOME="+home, "PATH="+home+"/.nvm/versions/node/v22/bin:"+home+"/bin:/usr/bin:/bin")
		return run.Cmd
	}}
	h.Finish(b, commands[4]()).Want(b, 0)
	fill := exec.Command("sh", "-ec", livedIn)
	fill.Dir = home
	h.Finish(b, fill).Want(b, 0)
	took := race(b, 5, len(commands), func(i int) float64 {
		time.Sleep(20 * time.Millisecond) // for the kernel to finish with the last one's namespaces
		cmd, began := commands[i](), time.Now()
		h.Finish(b, cmd).Want(b, 0)
		return float64(time.Since(began))
	})
	b.ReportMetric(median(took[0]), "ns/op")
	b.ReportMetric(paired(took[1], took[0], difference)/1e6, "control-added-ms")
	b.ReportMetric(paired(took[2], took[0], difference)/1e6, "seamwall-added-ms")
	b.ReportMetric(paired(took[4], took[0], difference)/1e6, "lived-in-added-ms")
	b.ReportMetric(median(took[3])/1e6, "version-ms")
}
