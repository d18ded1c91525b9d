package egress

import (
	"errors"
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestUnfinishedHellosMeetTheirOwnTasksQuota(t *testing.T) {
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
	h.Bed.DNS.Handle("mute.ok.test", func(dns.ResponseWriter, *dns.Msg) {})
	task, neighbour := allow(t, "mute.ok.test"), allow(t, "ok.test")
	conn := &dns.Conn{Conn: dial(t, task, "udp", at(bed.V4.Resolver, 53))}
	for range 300 {
		h.Must(t, conn.WriteMsg(question("mute.ok.test", dns.TypeA)))
	}
	task.WantEvent(t, "limit denied quota")
	resolve(t, neighbour, bed.V4, "ok.test")
}

func TestEndedTasksLeaveNothingInTheDaemon(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	daemon := h.NewDaemon(t).Start(t)
	descriptors := func() int {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", daemon.PID()))
		h.Must(t, err)
		return len(open)
	}
	daemon.Run(t, "", "true").Finish(t).Want(t, 0) // the first event opens the log
	before := descriptors()
	for range h.Size(3, 30, 1000) {
		daemon.Run(t, "", "--allow", "ok.test", "--", "curl", "-sS", "https://ok.test/", "https://other.test/").Finish(t).Want(t, 6, "hello")
	}
	h.Eventually(t, func() error {
		tasks, err := daemon.Tasks(t.Context())
		return errors.Join(err, h.Unless(len(tasks) == 0, "tasks are listed"), h.Unless(descriptors() <= before, "descriptors are left"))
	})
}
