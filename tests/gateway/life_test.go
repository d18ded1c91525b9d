package gateway

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func readUntil(t *testing.T, r *bufio.Reader, text string) {
	t.Helper()
	for seen := ""; !strings.HasSuffix(seen, text); {
		b, err := r.ReadByte()
		if seen += string(b); err != nil {
			t.Fatalf("want %q, got %q and %v", text, seen, err)
		}
	}
}

// serveEcho returns each piece of a body as it comes.
func serveEcho(u *h.Upstream) {
	u.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		for err, buffer := control.EnableFullDuplex(), make([]byte, 1024); err == nil; {
			var n int
			n, err = r.Body.Read(buffer)
			_, _ = w.Write(buffer[:n])
			_ = control.Flush()
		}
	})
}

// A stream has had no end either way, so nothing that comes back on it has been buffered.
type stream struct {
	net.Conn
	in *bufio.Reader
}

func (c caller) stream(t *testing.T) stream {
	t.Helper()
	conn := c.send(t, head("POST /echo")+"Transfer-Encoding: chunked\n\n")
	s := stream{conn, bufio.NewReader(conn)}
	s.echo(t, "an event\n\n")
	return s
}

func (s stream) echo(t *testing.T, text string) {
	t.Helper()
	fmt.Fprintf(s, "%x\r\n%s\r\n", len(text), text)
	readUntil(t, s.in, text)
}

func (s stream) wantCut(t *testing.T) {
	t.Helper()
	fmt.Fprint(s, "4\r\nlate\r\n")
	if rest, err := io.ReadAll(s.in); errors.Is(err, os.ErrDeadlineExceeded) || strings.Contains(string(rest), "late") {
		t.Errorf("the stream goes on: %q, %v", rest, err)
	}
}

func TestStreamsLastAsLongAsTheyAreAllowed(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		u := h.NewUpstream(t)
		serveEcho(u)
		c := newCaller(t, specOf(u, "", "POST /echo"))
		s := c.stream(t)
		c.SetPolicy(t, specOf(u, "", "POST /echo", "GET /"))
		s.echo(t, "no line end")
		c.SetPolicy(t, specOf(u, "mode: audit", "GET /"))
		s.wantCut(t)
		// Neither audit mode nor a pause lends the secret to more.
		h.Shared.Call(t, "pause", "--task", c.ID, "--for", "1m", "--reason", "test").Want(t, 0)
		c.want(t, head("POST /echo"), "403 ")
		c.WantEvent(t, "request denied request-not-allowed")

		c.SetPolicy(t, specOf(u, "", "POST /echo"))
		s = c.stream(t)
		h.Shared.Call(t, "quarantine", c.ID).Want(t, 0)
		s.wantCut(t)
		h.Shared.Call(t, "quarantine", "--lift", c.ID).Want(t, 0)
		s = c.stream(t)
		c.End()
		s.wantCut(t)
	})
}

func TestTokensOutlastTheDaemonAndSecretsRotate(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		u, far := h.NewUpstream(t), h.Watch(t)
		c := newCaller(t, specOf(u, "", "GET /*"))
		h.Shared.Kill(t)
		if conn, err := c.Dialer().Dial("tcp", c.base.Host); err == nil || far.SawTo("169.254.77.77", 0) {
			t.Fatal("with no daemon, it reached", conn)
		}
		h.Shared.Start(t)
		c.want(t, head("GET /"), "authorised true")

		h.Must(t, os.Remove(u.SecretFile))
		u.Heads()
		c.want(t, head("GET /"), "403 ", "no-secret")
		wantNothingAt(t, u)
		h.Must(t, h.Unless(strings.Contains(c.WantEvent(t, "request denied no-secret").Detail, "no such file"), "the event does not say why"))
		c.SetPolicy(t, specOf(u, "", "GET /"))
		h.Must(t, os.WriteFile(u.SecretFile, []byte("the-next-one"), 0o600))
		c.want(t, head("GET /more"), "403 ")
		c.want(t, head("GET /"), "200 ")
		h.Must(t, h.Unless(strings.Contains(u.Heads()[0], "X-Api-Key: the-next-one"), "the old secret was sent"))
	})
}

func TestBodiesCountTowardBudgetAndRate(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		u := h.NewUpstream(t)
		var got atomic.Int64
		u.HandleFunc("/count", func(_ http.ResponseWriter, r *http.Request) {
			for n, err := int64(0), error(nil); err == nil; got.Add(n) {
				n, err = io.CopyN(io.Discard, r.Body, 1000)
			}
		})
		upload := func(c caller, size int) string {
			conn := c.send(t, head("POST /count")+fmt.Sprintf("Content-Length: %d\n\n", size))
			go func() { _, _ = conn.Write(make([]byte, size)) }()
			return answerOn(conn)
		}
		// It is one budget with the task's own connections.
		c := newCaller(t, specOf(u, fmt.Sprintf("egress: {budget: 3MB, allow: ['%s:9']}", bed.V4.OK), "POST /count"))
		direct, err := c.Dialer().Dial("tcp", bed.At(bed.V4.OK, bed.SinkPort))
		h.Must(t, err)
		defer direct.Close()
		_, err = direct.Write(make([]byte, 1e6))
		h.Must(t, err, direct.(*net.TCPConn).CloseWrite())
		_, _ = io.Copy(io.Discard, direct)
		if within, past := upload(c, 1e6), upload(c, 1.5e6); !strings.HasPrefix(within, "200") || strings.HasPrefix(past, "200") || got.Load() < 1e6 || got.Load() > 2e6 {
			t.Errorf("%d bytes arrived, after %s and %s", got.Load(), within, past)
		}
		if c.WantEvent(t, "limit denied budget"); h.At == h.AtCgroup {
			c.want(t, head("POST /count"), "403 ", "used its budget")
		}

		// Only the bound is tested, which a slow machine cannot fail.
		c, began := newCaller(t, specOf(u, "egress: {rate: 200kB/s}", "POST /count")), time.Now()
		if answer := upload(c, 500e3); !strings.HasPrefix(answer, "200") || time.Since(began) < 1500*time.Millisecond {
			t.Errorf("after %s: %s", time.Since(began), answer)
		}
	})
}

// In audit mode BPF lets go of a connection that has sent much, which must not lose whose it is.
func TestAnAuditedTaskMaySendBeforeItIsAccepted(t *testing.T) {
	c := newCaller(t, specOf(h.NewUpstream(t), "mode: audit", "POST /*"))
	h.Must(t, syscall.Kill(h.Shared.PID(), syscall.SIGSTOP))
	resume := time.AfterFunc(time.Second, func() { _ = syscall.Kill(h.Shared.PID(), syscall.SIGCONT) })
	defer resume.Reset(0)
	conn := c.send(t, head("POST /")+"Content-Length: 200000\n\n")
	for range 20 {
		_, _ = conn.Write(make([]byte, 10000))
	}
	answer := answerOn(conn)
	h.Must(t, h.Unless(strings.Contains(answer, "got 200000 bytes"), answer))
}

func TestResetRemovesTheRoute(t *testing.T) {
	routes := func() string {
		return h.Finish(t, exec.Command("ip", "route", "show", "table", "local")).Want(t, 0).Stdout
	}
	h.Shared.Call(t, "reset").Want(t, 0)
	h.Shared.Start(t)
	h.Must(t, h.Unless(!strings.Contains(routes(), "169.254."), "the route is there unasked"))
	h.Shared.Attach(t, specOf(h.NewUpstream(t), "", "GET /"), h.NewSandbox(t, h.AtInterface).Flags()...)
	h.Finish(t, exec.Command("ip", "route", "delete", "local", "169.254.77.77", "dev", "lo")).Want(t, 0)
	h.Eventually(t, func() error { return h.Unless(strings.Contains(routes(), "169.254."), "the route is not put back") })
	h.Shared.Call(t, "reset").Want(t, 0)
	h.Must(t, h.Unless(!strings.Contains(routes(), "169.254."), "the route is left"))
	h.Shared.Start(t)
}
