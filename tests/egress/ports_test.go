package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestOnlyTheNodeCallsARunUnlessItPublishes(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	eachFamily(t, func(t *testing.T, f bed.Family) {
		closed, open := newPort(), newPort()
		task, far := h.Shared.Task(t, "", "--publish", fmt.Sprint(open)), h.Watch(t)
		listen(t, task, "::", closed)
		listen(t, task, "::", open)
		call := func(network string, port int) (conn net.Conn, err error) {
			err = h.Bed.InFar(func() (err error) {
				conn, err = net.DialTimeout(network, at(f.Node, port), 2*time.Second)
				return err
			})
			return conn, err
		}
		for _, network := range []string{"tcp", "udp"} {
			if conn, err := call(network, closed); err == nil {
				_, _ = conn.Write([]byte("stranger"))
				defer conn.Close()
			}
			task.WantEvent(t, "egress denied not-caller "+network)
			for _, address := range []string{f.Loopback, f.Node} {
				conn, err := net.Dial(network, at(address, closed))
				h.Must(t, err)
				if network == "tcp" || address == f.Loopback {
					h.Must(t, echo(conn, "browser"))
				}
				h.Must(t, conn.Close())
			}
		}
		conn, err := call("tcp", open)
		h.Must(t, err)
		defer conn.Close()
		h.Must(t, echo(conn, "published"))
		task.SetPolicy(t, "{ttl: 1h}")
		if h.Must(t, echo(conn, "still")); far.Saw("stranger") || !far.Saw("published") {
			t.Error("the wrong caller was answered")
		}
		h.Result{Stderr: task.End()}.Want(t, 0, fmt.Sprint("add --publish ", closed))
	})
}

func TestEachRunHasItsOwnServerAtAPort(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	eachFamily(t, func(t *testing.T, f bed.Family) {
		for _, address := range []string{f.Loopback, ""} {
			port, tasks := newPort(), []*h.Task{h.Shared.Task(t, ""), h.Shared.Task(t, "")}
			serve := func(task *h.Task, name string) (net.Listener, error) {
				reusing := func(network, address string, raw syscall.RawConn) (err error) {
					made := task.Control(network, address, raw)
					_ = raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) })
					return errors.Join(made, err)
				}
				l, err := (&net.ListenConfig{Control: reusing}).Listen(context.Background(), "tcp", at(address, port))
				if err == nil {
					t.Cleanup(func() { _ = l.Close() })
					go bed.Serve(l, func(conn net.Conn) { fmt.Fprint(conn, name, " at ", conn.LocalAddr().(*net.TCPAddr).Port) })
				}
				return l, err
			}
			want := func(dialer *net.Dialer, called int, name string) {
				t.Helper()
				conn, err := dialer.Dial("tcp", at(f.Loopback, called))
				h.Must(t, err)
				defer conn.Close()
				if got, _ := io.ReadAll(conn); string(got) != fmt.Sprint(name, " at ", port) || conn.RemoteAddr().(*net.TCPAddr).Port != called {
					t.Errorf("got %q from %s, want %s", got, conn.RemoteAddr(), name)
				}
			}
			first, err := serve(tasks[0], "first")
			h.Must(t, err)
			wantErrno(t, tryEcho(tasks[1], "tcp", at(f.Loopback, port)), unix.ECONNREFUSED)
			second, err := serve(tasks[1], "second")
			h.Must(t, err)
			moved := int(tasks[1].WantEvent(t, "admin port-moved").Destination.Port)
			want(tasks[0].Dialer(), port, "first")
			want(tasks[1].Dialer(), port, "second")
			want(new(net.Dialer), port, "first")
			want(new(net.Dialer), moved, "second")
			wantErrno(t, tryEcho(tasks[0], "tcp", at(f.Loopback, moved)), unix.ECONNREFUSED)
			want(allow(t, "%q", at("localhost", port)).Dialer(), port, "first")
			_, err = serve(tasks[1], "twice")
			wantErrno(t, err, unix.EADDRINUSE)

			// A server that restarts stays where the host has found it, for as long as the port is taken.
			h.Must(t, second.Close())
			second, err = serve(tasks[1], "again")
			h.Must(t, err)
			want(new(net.Dialer), moved, "again")
			h.Must(t, first.Close(), second.Close())
			_, err = serve(tasks[1], "alone")
			h.Must(t, err)
			want(new(net.Dialer), port, "alone")
			if printed := tasks[1].End(); strings.Count(printed, fmt.Sprint("at localhost:", moved)) != 1 {
				t.Error(printed)
			}
		}
	})
}

func TestDatagramToAClosedLoopbackPortIsNoRefusal(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task, port := h.Shared.Task(t, ""), newPort()
		family, closed := sockaddr(f.Loopback, port)
		h.Must(t, unix.Sendto(socket(t, task, family, unix.SOCK_DGRAM, 0), []byte("a"), 0, closed))
		wantErrno(t, tryEcho(task, "udp", at(f.Loopback, port)), unix.ECONNREFUSED)
		if printed := task.End(); strings.Contains(printed, "refused") {
			t.Error(printed)
		}
	})
}
