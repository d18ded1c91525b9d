package bench

import (
	"crypto/rand"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	h "github.com/seamwall/seamwall/tests/harness"
)

// BenchmarkOnceSnapshot has 100,000 files of 1 GiB in all. Its figures are the seconds until the task's command starts, and until `run` has ended.
func BenchmarkOnceSnapshot(b *testing.B) {
	const files, size = 100_000, 1 << 30
	dir, home, content := h.Folder(b), h.Folder(b), make([]byte, size/files)
	for i := range files {
		_, _ = rand.Read(content) // never fails
		h.Must(b, os.MkdirAll(fmt.Sprint(dir, "/", i/20/50, "/", i/20), 0o755), os.WriteFile(fmt.Sprint(dir, "/", i/20/50, "/", i/20, "/", i), content, 0o644))
	}
	used := func() float64 {
		var disk unix.Statfs_t
		unix.Sync()
		h.Must(b, unix.Statfs(home, &disk))
		return float64(disk.Blocks-disk.Bfree) * float64(disk.Bsize)
	}
	for _, name := range []string{"none", "first", "second"} {
		run := h.Shared.Run(b, dir, "--snapshot="+fmt.Sprint(name != "none"), "--", "date", "+%s%N")
		run.Env = append(run.Env, "SUDO_HOME="+home)
		h.Must(b, os.WriteFile(dir+"/0/0/0", []byte(name), 0))
		before, began := used(), time.Now()
		var started int64
		_, err := fmt.Sscan(run.Finish(b).Want(b, 0).Stdout, &started)
		h.Must(b, err)
		b.ReportMetric(time.Unix(0, started).Sub(began).Seconds(), name+"-start-s")
		b.ReportMetric(time.Since(began).Seconds(), name+"-end-s")
		b.ReportMetric((used()-before)/(1<<20), name+"-MiB")
	}
}
