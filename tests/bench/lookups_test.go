package bench

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// quickResolver gives every question one address, with as little work as it can, since it shares the cores.
func quickResolver(b *testing.B) string {
	b.Helper()
	var conn *net.UDPConn
	h.Must(b, h.Bed.InFar(func() (err error) {
		conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort("203.0.113.55:53")))
		return err
	}))
	b.Cleanup(func() { _ = conn.Close() })
	go func() {
		record := append([]byte{0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4}, netip.MustParseAddr(bed.V4.OK).AsSlice()...)
		for wire := make([]byte, 512); ; {
			_, from, err := conn.ReadFromUDPAddrPort(wire)
			if err != nil {
				return
			}
			wire[2], wire[3], wire[7], wire[11] = wire[2]|0x80, 0x80, 1, 0
			_, _ = conn.WriteToUDPAddrPort(append(wire[:12+bytes.IndexByte(wire[12:], 0)+5], record...), from)
		}
	}()
	return "203.0.113.55"
}

// BenchmarkNodesLookups has eight clients ask at once, each four questions at a time, in a tenth of the rounds.
func BenchmarkNodesLookups(b *testing.B) {
	const clients, steps = 8, 25
	upstream := quickResolver(b)
	eachPoint(b, func(b *testing.B, point h.Point) {
		names, addresses := []string{"none", "control", "seamwall", "dnsmasq"}, []string{bed.At(upstream, 53), bed.At(upstream, 53), bed.At(upstream, 53), startDnsmasq(b, upstream)}
		teams := make([][]contender, len(names))
		for range clients {
			plain := newContender(b, point, "", "")
			task := newContender(b, point, "", fmt.Sprintf("[ok.test, '*.ok.test'], resolvers: [%s, %s]", upstream, bed.V4.Resolver))
			teams[0], teams[1], teams[2], teams[3] = append(teams[0], plain), append(teams[1], plain), append(teams[2], task), append(teams[3], plain)
		}
		took := race(b, 10, len(names), func(i int) float64 {
			began := time.Now()
			for _, c := range teams[i] {
				fmt.Fprintln(c.in, "lookups", addresses[i], steps)
			}
			for _, c := range teams[i] {
				_, err := c.out.ReadString('\n')
				h.Must(b, err)
			}
			return time.Since(began).Seconds()
		})
		b.ReportMetric(0, "ns/op")
		for i, name := range names {
			b.ReportMetric(clients*steps*4/median(took[i]), name+"-per-second")
		}
	})
}
