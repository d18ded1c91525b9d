package egress

import (
	"fmt"
	"io"
	"testing"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestDeniedNameIsRefusedWhereNoNameIsAskedFor(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		for _, to := range []string{fmt.Sprintf("%q", f.OK), "ok.test, verify: none"} {
			spec := fmt.Sprintf("{egress: {allow: [{to: %s, ports: any, protocol: any}], deny: [%%s]}}", to)
			task := h.Shared.Task(t, fmt.Sprintf(spec, "other.test"))
			if to[0] == 'o' {
				resolve(t, task, f, "ok.test")
			}
			far := h.Watch(t)
			h.Must(t, tryEcho(task, "tcp", at(f.OK, 7)), tryEcho(task, "udp", at(f.OK, 7)), get(dial(t, task, "tcp", at(f.OK, 80)), "twin.test"))
			open := secure(dial(t, task, "tcp", at(f.OK, 443)), "ok.test")
			h.Must(t, get(open, "ok.test"))

			split := dial(t, task, "tcp", at(f.OK, 80))
			_, _ = io.WriteString(split, "GE")
			if get(dial(t, task, "tcp", at(f.OK, 80)), "OTHER.test.") == nil || secure(dial(t, task, "tcp", at(f.OK, 443)), "other.test").Handshake() == nil ||
				echo(split, "T / HTTP/1.1\r\nHost: other.test\r\n\r\n") == nil || far.Saw("other.test") {
				t.Errorf("a denied name got through %s", to)
			}
			task.WantEvent(t, "egress denied deny-rule other.test 443")
			if quic, err := task.Dialer().Dial("udp", at(f.OK, 443)); err == nil {
				_, _ = io.WriteString(quic, "initial")
				h.Must(t, quic.Close())
			}
			task.WantEvent(t, "denied quic")

			task.SetPolicy(t, fmt.Sprintf(spec, "other.test, bad.test"))
			h.Must(t, get(open, "ok.test"))
			if task.SetPolicy(t, fmt.Sprintf(spec, "ok.test")); get(open, "ok.test") == nil || far.Saw("initial") {
				t.Error("a flow outlasted the denial of its name, or QUIC passed")
			}
			task.End()
		}
	})
}
