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

// writeLog gives half of a million events to the task "busy", and shares the rest among 500 others.
func writeLog(b *testing.B, dir string) {
	h.Must(b, os.MkdirAll(dir, 0o700))
	digest := func(line []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(line)) }
	for seq, prev := uint64(1), digest(nil); seq <= million; {
		f, err := os.Create(fmt.Sprintf("%s/%020d.jsonl", dir, seq))
		h.Must(b, err)
		out := bufio.NewWriter(f)
		for size := 0; size < 8<<20 && seq <= million; seq++ {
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

// BenchmarkLogMillionEvents sets each command against a grep of the same files, which are in the page cache.
func BenchmarkLogMillionEvents(b *testing.B) {
	daemon := h.NewDaemon(b)
	writeLog(b, daemon.State+"/events")
	seconds := func(b *testing.B, script string) float64 {
		cmd, began := exec.Command("sh", "-c", script+" | wc -c | grep -qvx 0"), time.Now()
		cmd.Env, cmd.Dir = daemon.Command().Env, daemon.State
		h.Finish(b, cmd).Want(b, 0)
		return time.Since(began).Seconds()
	}
	for _, command := range []string{"events --task t7", "events --task busy -o json", "events --task busy", "events --last 10", "log verify", "log export --task t7", "report t7"} {
		b.Run(command, func(b *testing.B) {
			var took, ratios []float64
			for b.Loop() {
				took = append(took, seconds(b, "seamwall "+command))
				ratios = append(ratios, took[len(took)-1]/seconds(b, `grep -hF '"id":"t7"' events/*`))
			}
			b.ReportMetric(median(took)*1e9, "ns/op")
			b.ReportMetric(median(ratios), "times-grep")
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
