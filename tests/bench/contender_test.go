package bench

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

var points = []h.Point{h.AtCgroup, h.AtInterface, h.AtBoth}

func eachPoint(b *testing.B, bench func(*testing.B, h.Point)) {
	b.Helper()
	for _, point := range points {
		b.Run(string(point), func(b *testing.B) { bench(b, point) })
	}
}

// A contender is a probe that times slices of work when asked to.
type contender struct {
	in  io.Writer
	out *bufio.Reader
}

// newContender starts one where a point's tasks are. It is a task with that one rule, unless allow is empty.
func newContender(b *testing.B, point h.Point, allow string) contender {
	b.Helper()
	var sandbox h.Sandbox
	spec := "{egress: {allow: " + allow + "}}"
	cmd := exec.Command(h.Public+"/probe", "bench")
	cmd.Env = h.Shared.Command().Env
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true} // as under run, since the scheduler groups by session
	if point != h.AtCgroup {
		sandbox.Network = h.NewVeth(b, false)
		h.Must(b, sandbox.Do(noTimeWait))
	} else if allow != "" {
		cmd = h.Shared.Run(b, "", "--policy", h.PolicyFile(b, spec), "--", "probe", "bench").Cmd
	}
	if point == h.AtBoth {
		sandbox.Cgroup = h.NewCgroup(b)
	}
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	h.Must(b, err1, err2, sandbox.Start(cmd))
	b.Cleanup(func() { _, _, _ = in.Close(), cmd.Process.Signal(unix.SIGTERM), cmd.Wait() })
	if point != h.AtCgroup && allow != "" {
		h.Shared.Attach(b, spec, sandbox.Flags()...)
	}
	c := contender{in, bufio.NewReader(out)}
	if strings.Contains(allow, "ok.test") {
		c.time(b, "lookup", resolver, 1)
	}
	return c
}

var resolver = bed.At(bed.V4.Resolver, 53)

// noTimeWait is for a namespace of the bed's. Ports in TIME-WAIT would run out within a second.
func noTimeWait() error { return os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0) }

func (c contender) time(b *testing.B, work, address string, count int) (nanoseconds float64) {
	b.Helper()
	fmt.Fprintln(c.in, work, address, count)
	_, err := fmt.Fscanln(c.out, &nanoseconds)
	h.Must(b, err)
	return nanoseconds
}

func quantile(values []float64, q float64) float64 {
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// compare alternates slices of a few milliseconds between two unenforced
// contenders and a task, and reports the medians of the ratios within a round.
// The second unenforced one is the control: its distance from 1 is the noise.
func compare(b *testing.B, allow, work, address string, count int) {
	b.Helper()
	eachPoint(b, func(b *testing.B, point h.Point) {
		contenders := []contender{newContender(b, point, ""), newContender(b, point, ""), newContender(b, point, strconv.Quote(allow))}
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
	})
}
