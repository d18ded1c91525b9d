// Package gateway lets a task use a secret that it never has. It takes the task's
// plain HTTP, checks its token, and forwards it over TLS with the secret put in.
// Whoever hands it a connection has made sure whose that is.
package gateway

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Limits are those of one task.
type Limits struct {
	Connections int
	HeaderBytes int
	Header      time.Duration // to send a request's head
	Idle        time.Duration // between requests
	Stall       time.Duration // within one, with no byte either way
}

// DefaultLimits leave a model the ten minutes that its clients wait for an answer that is not streamed.
var DefaultLimits = Limits{Connections: 128, HeaderBytes: 32 << 10, Header: 10 * time.Second, Idle: 2 * time.Minute, Stall: 15 * time.Minute}

// Settings is what a task may do, as its policy now stands.
type Settings struct {
	Credentials []policy.Credential
	Seed        string
	Writable    []string // the folders that it can write as root
}

// A Gateway serves one task.
type Gateway struct {
	limits Limits
	report func(event.Event)
	server *http.Server
	line   line
	routes atomic.Pointer[map[string]*route] // by the credentials' names

	mu     sync.Mutex
	quiet  sync.Cond // signalled as a request ends
	conns  int
	active map[*exchange]bool
}

var discard = log.New(io.Discard, "", 0) // net/http would quote what a task or an upstream has sent

// New returns a gateway with no credentials. It reports events that lack only their task.
func New(limits Limits, report func(event.Event)) *Gateway {
	g := &Gateway{limits: limits, report: report, line: line{make(chan net.Conn), make(chan struct{})}, active: map[*exchange]bool{}}
	g.quiet.L = &g.mu
	g.routes.Store(&map[string]*route{})
	g.server = &http.Server{
		Handler: http.HandlerFunc(g.handle), ErrorLog: discard, DisableGeneralOptionsHandler: true,
		MaxHeaderBytes: limits.HeaderBytes, ReadHeaderTimeout: limits.Header, IdleTimeout: limits.Idle,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		ConnState:   g.follow,
	}
	go func() { _ = g.server.Serve(g.line) }() // until Close
	return g
}

// Update cuts the requests that the new settings would not have forwarded.
func (g *Gateway) Update(s Settings) {
	g.mu.Lock()
	defer g.mu.Unlock()
	before, routes := *g.routes.Load(), map[string]*route{}
	for _, c := range s.Credentials {
		r := &route{Credential: c, token: tokenOf(s.Seed, c.Name), writable: s.Writable, to: destinationOf(&c)}
		if old := before[c.Name]; old != nil && old.token == r.token && reflect.DeepEqual(old.Credential, c) {
			r = old
		}
		routes[c.Name] = r
	}
	g.routes.Store(&routes)
	for x := range g.active {
		if !x.isAllowedBy(routes) {
			x.cut("its task or its credential has ended")
		}
	}
	for name, old := range before {
		if routes[name] != old {
			old.disconnect()
		}
	}
}

// End takes all credentials away, and returns once every request has been reported.
func (g *Gateway) End() {
	g.Update(Settings{})
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(g.active) > 0 {
		g.quiet.Wait()
	}
}

// Close is End, and closes every connection. It may be called once.
func (g *Gateway) Close() {
	g.End()
	close(g.line.closed)
	_ = g.server.Close() // its line cannot fail to close
}

// begin admits a request, unless an update has overtaken it.
func (g *Gateway) begin(x *exchange) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !x.isAllowedBy(*g.routes.Load()) {
		return false
	}
	g.active[x] = true
	return true
}

func (g *Gateway) finish(x *exchange) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.active, x)
	g.quiet.Broadcast()
}
