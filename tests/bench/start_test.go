package bench

import (
	"os/exec"
	"testing"
	"time"

	h "github.com/seamwall/seamwall/tests/harness"
)

// BenchmarkRunTrue sets `run -- true`, with a daemon that is up, against bubblewrap with the same namespaces.
func BenchmarkRunTrue(b *testing.B) {
	dir := h.Folder(b)
	bare := func() *exec.Cmd {
		return exec.Command("bwrap", "--die-with-parent", "--unshare-pid", "--unshare-ipc", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc",
			"--tmpfs", "/tmp", "--tmpfs", "/run", "--bind", dir, dir, "true")
	}
	commands := []func() *exec.Cmd{bare, bare, func() *exec.Cmd { return h.Shared.Run(b, dir, "--", "true").Cmd }, func() *exec.Cmd { return h.Shared.Command("version") }}
	took := race(b, 5, len(commands), func(i int) float64 {
		time.Sleep(20 * time.Millisecond) // for the kernel to finish with the last one's namespaces
		cmd, began := commands[i](), time.Now()
		h.Finish(b, cmd).Want(b, 0)
		return float64(time.Since(began))
	})
	b.ReportMetric(median(took[0]), "ns/op")
	b.ReportMetric(paired(took[1], took[0], difference)/1e6, "control-added-ms")
	b.ReportMetric(paired(took[2], took[0], difference)/1e6, "seamwall-added-ms")
	b.ReportMetric(median(took[3])/1e6, "version-ms")
}
