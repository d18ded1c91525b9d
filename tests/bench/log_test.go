package bench

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

const million = 1_000_000

// BenchmarkLogMillionRefusals has metrics on, one sink that works, and one that is dead.
func BenchmarkLogMillionRefusals(b *testing.B) {
	for _, work := range []string{"connect-denied", "scan-denied"} {
		b.Run(work, func(b *testing.B) {
			config := h.Folder(b) + "/config.yaml"
			h.Must(b, os.WriteFile(config, []byte("{metricsAddress: 9477, sinks: [{type: stdout}, {type: otlp, url: 'http://127.0.0.1:9'}]}"), 0o600))
			daemon := h.NewDaemon(b, "--config", config).Start(b)
			scrape := func() string {
				return h.Finish(b, exec.Command("curl", "-s", "--noproxy", "*", "127.0.0.1:9477/metrics")).Stdout
			}
			scrape()
			idle := memory(b, daemon, "VmRSS")
			h.Must(b, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", daemon.PID()), []byte("5"), 0)) // forgets the peak of its start
			run := daemon.Run(b, "", "--quiet", "--", "probe", "bench")
			run.Stdin = strings.NewReader(fmt.Sprintln(work, bed.At(bed.V4.Other, 443), million))
			run.Finish(b).Want(b, 0)
			h.Must(b, h.Unless(strings.Contains(scrape(), `reason="not-allowed",verdict="denied"} 1e+06`), "the count is not exact"))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(memory(b, daemon, "VmHWM"), "peak-MiB")
			b.ReportMetric(memory(b, daemon, "VmHWM")/idle, "peak/idle")
		})
	}
}

// writeLog gives half of the events to the task "busy", and shares the rest among 500 others.
func writeLog(b *testing.B, dir string, events uint64) {
	h.Must(b, os.MkdirAll(dir, 0o700))
	digest := func(line []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(line)) }
	for seq, prev := uint64(1), digest(nil); seq <= events; {
		f, err := os.Create(fmt.Sprintf("%s/%020d.jsonl", dir, seq))
		h.Must(b, err)
		out := bufio.NewWriter(f)
		for size := 0; size < 8<<20 && seq <= events; seq++ {
			line, _ := json.Marshal(event.Event{
				Version: 1, Seq: seq, Prev: prev, Time: time.Now().UTC().Truncate(time.Millisecond), Node: "n1", Kind: event.KindEgress, Verdict: event.Denied, Reason: event.ReasonNotAllowed, Count: 1,
				Task:    &event.Task{ID: []string{"busy", fmt.Sprint("t", seq%1000)}[seq%2], Policy: "build", PolicyDigest: digest(nil), Labels: map[string]string{}},
				Process: &event.Process{PID: 4711, Exe: "/usr/bin/curl"}, Destination: &event.Destination{Address: netip.MustParseAddr(bed.V4.Other), Port: uint16(seq), Protocol: "tcp"},
			})
			n, _ := out.Write(append(line, '\n'))
			size, prev = size+n, digest(line)
		}
		h.Must(b, out.Flush(), f.Close())
	}
}

// BenchmarkLogMillionEvents sets each command against a grep of the same files, which are in the page cache, and against itself on a tenth as many.
func BenchmarkLogMillionEvents(b *testing.B) {
	large, small := h.NewDaemon(b), h.NewDaemon(b)
	writeLog(b, large.State+"/events", million)
	writeLog(b, small.State+"/events", million/10)
	measure := func(b *testing.B, daemon *h.Daemon, script string) (seconds, peak float64) {
		cmd, began := exec.Command("sh", "-c", script+" | wc -c | grep -qvx 0"), time.Now()
		cmd.Env, cmd.Dir = daemon.Command().Env, daemon.State
		h.Finish(b, cmd).Want(b, 0)
		return time.Since(began).Seconds(), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	}
	for _, command := range []string{"events --task t7", "events --task busy -o json", "events --task busy", "events --last 10", "log verify", "log export --task t7", "report t7"} {
		b.Run(command, func(b *testing.B) {
			var took, peaks [3][]float64
			for b.Loop() {
				for i, script := range []string{"seamwall " + command, "seamwall " + command, `grep -hF '"id":"t7"' events/*`} {
					seconds, peak := measure(b, []*h.Daemon{large, small, large}[i], script)
					took[i], peaks[i] = append(took[i], seconds), append(peaks[i], peak)
				}
			}
			b.ReportMetric(median(took[0])*1e9, "ns/op")
			b.ReportMetric(paired(took[0], took[2], ratio), "times-grep")
			b.ReportMetric(paired(took[0], took[1], ratio), "x10-time")
			b.ReportMetric(paired(peaks[0], peaks[1], ratio), "x10-memory")
		})
	}
}

// memory returns a figure of the daemon's status, in MiB.
func memory(b *testing.B, daemon *h.Daemon, name string) (size float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.PID()))
	_, rest, _ := strings.Cut(string(status), name+":")
	_, scanErr := fmt.Sscan(rest, &size)
	h.Must(b, err, scanErr)
	return size / 1024
}
