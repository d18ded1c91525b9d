package gateway

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/seamwall/seamwall/pkg/event"
)

// A Caller is what is known of the other end of a connection.
type Caller struct {
	Process *event.Process
	// Pay waits until the task may send so many bytes, or returns why it may not. It is nil where the kernel charges for them.
	Pay func(ctx context.Context, bytes int) event.Reason
}

type connKey struct{}

type conn struct {
	*net.TCPConn
	Caller
	gateway *Gateway
	surplus bool        // it gets one refusal
	handled atomic.Bool // its latest request has reached the handler
}

// Serve takes over one of the task's connections.
func (g *Gateway) Serve(tcp *net.TCPConn, caller Caller) {
	g.mu.Lock()
	open := g.conns + 1
	if open <= 2*g.limits.Connections {
		g.conns = open
	}
	g.mu.Unlock()
	if open > g.limits.Connections {
		g.report(event.Event{Kind: event.KindLimit, Verdict: event.Denied, Reason: event.ReasonQuota, Detail: "connections to the gateway"})
	}
	if open > 2*g.limits.Connections {
		_ = tcp.Close()
		return
	}
	select {
	case g.line.conns <- &conn{TCPConn: tcp, Caller: caller, gateway: g, surplus: open > g.limits.Connections}:
	case <-g.line.closed:
		_ = tcp.Close()
	}
}

func (g *Gateway) follow(c net.Conn, state http.ConnState) {
	switch state {
	case http.StateIdle:
		c.(*conn).handled.Store(false)
	case http.StateClosed, http.StateHijacked:
		g.mu.Lock()
		defer g.mu.Unlock()
		g.conns--
	default:
	}
}

// Write notices the requests that net/http refuses by itself.
func (c *conn) Write(p []byte) (int, error) {
	if !c.handled.Swap(true) {
		c.gateway.report(event.Event{
			Kind: event.KindRequest, Verdict: event.Denied, Reason: event.ReasonBadRequest, Process: c.Process, Request: new(event.Request),
			Detail: "it is not plain HTTP/1, or its head is too large",
		})
	}
	return c.TCPConn.Write(p)
}

// A line is a listener for connections that were accepted elsewhere.
type line struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l line) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (line) Close() error   { return nil }
func (line) Addr() net.Addr { return net.TCPAddrFromAddrPort(OnLoopback) }
