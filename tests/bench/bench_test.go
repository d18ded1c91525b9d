// Package bench measures what enforcement costs. Run it with `make bench`.
package bench

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

// A contender is a probe that times slices of work when asked to.
type contender struct {
	in  io.Writer
	out *bufio.Reader
}

func start(b *testing.B, cmd *exec.Cmd) contender {
	b.Helper()
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	h.Must(b, err1, err2, cmd.Start())
	b.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
	return contender{in, bufio.NewReader(out)}
}

func (c contender) time(b *testing.B, work, address string, count int) (nanoseconds float64) {
	b.Helper()
	fmt.Fprintln(c.in, work, address, count)
	_, err := fmt.Fscanln(c.out, &nanoseconds)
	h.Must(b, err)
	return nanoseconds
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// compare alternates slices of a few milliseconds between two unenforced
// contenders and a task, and reports the medians of the ratios within a round.
// The second unenforced one is the control: its distance from 1 is the noise.
func compare(b *testing.B, allow, work, address string, count int) {
	b.Helper()
	plain := func() *exec.Cmd {
		cmd := exec.Command(h.Public+"/probe", "bench")
		cmd.Env = h.Shared.Command().Env
		cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true} // as a task has, since the scheduler groups by session
		return cmd
	}
	contenders := []contender{start(b, plain()), start(b, plain()), start(b, h.Shared.Run(b, "", "--allow", allow, "--", "probe", "bench").Cmd)}
	if allow[:2] == "ok" {
		contenders[2].time(b, "lookup", bed.At(bed.V4.Resolver, 53), 1)
	}
	var base, control, enforced []float64
	for round := 0; b.Loop(); round++ {
		var took [3]float64
		for i := range contenders {
			// Each order in turn, so that no contender always follows the same one.
			at := (round/2 + i*(1+round%2)) % 3
			took[at] = contenders[at].time(b, work, address, count)
		}
		base, control, enforced = append(base, took[0]), append(control, took[1]/took[0]), append(enforced, took[2]/took[0])
	}
	b.ReportMetric(median(base)/float64(count), "ns/op")
	if work == "send" {
		b.ReportMetric(1/median(control), "control-throughput")
		b.ReportMetric(1/median(enforced), "seamwall-throughput")
		return
	}
	b.ReportMetric(median(control), "control-time")
	b.ReportMetric(median(enforced), "seamwall-time")
}

// acceptor listens at the far end with as little work as it can, so that the
// cost of the hooks is not hidden behind a server's.
func acceptor(b *testing.B, port int) {
	b.Helper()
	var l net.Listener
	h.Must(b, h.Bed.InFar(func() (err error) {
		config := net.ListenConfig{KeepAlive: -1}
		config.SetMultipathTCP(false)
		l, err = config.Listen(b.Context(), "tcp", bed.At("::", port))
		return err
	}))
	b.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
}

func BenchmarkConnectAndClose(b *testing.B) {
	const port = 7000
	acceptor(b, port)
	// In the bed's namespace only. Ports in TIME-WAIT would run out within a second.
	h.Must(b, os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0))
	for _, f := range bed.Families {
		b.Run("address/"+f.Name, func(b *testing.B) { compare(b, bed.At(f.OK, port), "connect", bed.At(f.OK, port), 100) })
	}
	b.Run("name", func(b *testing.B) { compare(b, bed.At("ok.test", port), "connect", bed.At(bed.V4.OK, port), 100) })
}

func BenchmarkThroughput(b *testing.B) {
	for _, f := range bed.Families {
		b.Run(f.Name, func(b *testing.B) { compare(b, bed.At(f.OK, bed.SinkPort), "send", bed.At(f.OK, bed.SinkPort), 16) })
	}
}

func BenchmarkLookup(b *testing.B) { compare(b, "ok.test", "lookup", bed.At(bed.V4.Resolver, 53), 20) }

func BenchmarkTLSHandshake(b *testing.B) {
	compare(b, "ok.test", "handshake", bed.At(bed.V4.OK, 443), 4)
}

func BenchmarkIdleDaemon(b *testing.B) {
	daemon := h.NewDaemon(b).Start(b)
	daemon.Run(b, "", "--allow", "ok.test", "--", "curl", "-sS", "https://ok.test/").Finish(b).Want(b, 0)
	for b.Loop() {
		time.Sleep(10 * time.Millisecond)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.PID()))
	h.Must(b, err)
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	h.Must(b, err)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(kibibytes/1024, "MiB-resident")
}
