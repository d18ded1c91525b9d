package egress

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func TestUnfinishedHellosMeetTheirOwnTasksQuota(t *testing.T) {
	where.Host(t)
	const quota = 1024
	task, neighbour := allow(t, "ok.test"), allow(t, "ok.test")
	address := at(resolve(t, task, bed.V4, "ok.test"), 443)
	var held []net.Conn
	for range quota {
		held = append(held, dial(t, task, "tcp", address))
		_, err := held[len(held)-1].Write([]byte{22, 3, 1})
		h.Must(t, err)
	}
	wantErrno(t, tryEcho(task, "tcp", address), unix.EPERM)
	task.WantEvent(t, "limit denied quota")
	h.Must(t, get(secure(dial(t, neighbour, "tcp", at(resolve(t, neighbour, bed.V4, "ok.test"), 443)), "ok.test"), "ok.test"))

	for _, conn := range held {
		h.Must(t, conn.(*net.TCPConn).SetLinger(0), conn.Close())
	}
	h.Must(t, get(secure(dial(t, task, "tcp", address), "ok.test"), "ok.test"))
}

func TestUnansweredQuestionsMeetTheirOwnTasksQuota(t *testing.T) {
	where.Host(t)
	h.Bed.DNS.Handle("mute.ok.test", func(dns.ResponseWriter, *dns.Msg) {})
	task, neighbour := allow(t, "mute.ok.test"), allow(t, "ok.test")
	conn := &dns.Conn{Conn: dial(t, task, "udp", at(bed.V4.Resolver, 53))}
	for range 300 {
		h.Must(t, conn.WriteMsg(question("mute.ok.test", dns.TypeA)))
	}
	task.WantEvent(t, "limit denied quota")
	resolve(t, neighbour, bed.V4, "ok.test")
}

func TestFloodLeavesANeighbourItsLookups(t *testing.T) {
	where.Host(t)
	flooder, neighbour := allow(t, "ok.test"), allow(t, "ok.test")
	address := at(resolve(t, flooder, bed.V4, "ok.test"), 443)
	var stop atomic.Bool
	var floods sync.WaitGroup
	for _, name := range []string{"ok.test", "other.test"} {
		conn := dial(t, flooder, "udp", at(bed.V4.Resolver, 53))
		floods.Go(func() {
			for i := 0; i < 5_000_000 && !stop.Load(); i++ {
				wire, _ := question(name, dns.TypeA).Pack()
				_, _ = conn.Write(wire)
			}
		})
	}
	floods.Go(func() {
		for i := 0; i < 5_000 && !stop.Load(); i++ {
			if conn, err := flooder.Dialer().Dial("tcp", address); err == nil {
				_, _ = conn.Write([]byte{22, 3, 1})
				defer conn.Close()
			}
		}
	})
	defer floods.Wait()
	defer stop.Store(true)
	if !testing.Short() { // one emulated core cannot send fast enough
		flooder.WantEvent(t, "limit denied quota")
	}
	for range h.Size(20, 500, 5000) { // none is asked twice, so none may be lost
		resolve(t, neighbour, bed.V4, "ok.test")
	}
	h.Must(t, get(secure(dial(t, neighbour, "tcp", address), "ok.test"), "ok.test"))
}
