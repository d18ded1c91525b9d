package egress

import (
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestOnlyListedCallersAreAnswered(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		const spec = "{ingress: {from: [%s]}}"
		task, port := h.Shared.Task(t, fmt.Sprintf(spec, strconv.Quote(f.OK))), newPort()
		listen(t, task, ownAddress(task, f), port)
		call := func(network, from string) (conn net.Conn, err error) {
			local := map[string]net.Addr{"tcp": &net.TCPAddr{IP: net.ParseIP(from)}, "udp": &net.UDPAddr{IP: net.ParseIP(from)}}[network]
			err = h.Bed.InFar(func() (err error) {
				conn, err = (&net.Dialer{LocalAddr: local, Timeout: 2 * time.Second}).Dial(network, at(ownAddress(task, f), port))
				return err
			})
			if err == nil {
				t.Cleanup(func() { _ = conn.Close() })
			}
			return conn, err
		}
		var open []net.Conn
		for _, network := range []string{"tcp", "udp"} {
			far := h.Watch(t)
			if stranger, err := call(network, f.Other); err == nil {
				_, _ = stranger.Write([]byte("stranger"))
			}
			task.WantEvent(t, "egress denied not-caller "+network+" "+f.Other)
			listed, err := call(network, f.OK)
			h.Must(t, err)
			h.Must(t, echo(listed, "listed"))
			if open = append(open, listed); far.Saw("stranger") || !far.Saw("listed") {
				t.Errorf("over %s, the wrong caller was answered", network)
			}
		}

		task.SetPolicy(t, fmt.Sprintf(spec, ""))
		far := h.Watch(t)
		for _, conn := range open {
			_, _ = conn.Write([]byte("too late"))
		}
		if task.WantEvent(t, "egress denied tcp "+f.OK); far.Saw("too late") {
			t.Error("a caller outlasted its rule")
		}
		task.WantEvent(t, "egress denied udp "+f.OK)
	})
}
