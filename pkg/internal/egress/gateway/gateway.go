// Package gateway answers a task in the place of the hosts that have request rules or a credential. It judges
// each request, and forwards it with the secret in place of the task's token. Whoever hands it a connection has
// made sure whose that is.
package gateway

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Limits are those of one task.
type Limits struct {
	Connections int
	Requests    int // at once, on all of them
	HeaderBytes int
	Header      time.Duration // to send a request's head, or to shake hands
	Idle        time.Duration // between requests
	Stall       time.Duration // within one, with no byte either way
}

// DefaultLimits leave a model the ten minutes that its clients wait for an answer that is not streamed.
var DefaultLimits = Limits{Connections: 128, Requests: 512, HeaderBytes: 32 << 10, Header: 10 * time.Second, Idle: 2 * time.Minute, Stall: 15 * time.Minute}

// Settings is what a task may do, as its policy now stands. Those with the same Evaluator are the same.
type Settings struct {
	Evaluator   *policy.Evaluator
	Addresses   Addresses
	Credentials []policy.Credential
	Proxies     []policy.Destination
	Seed        string
	Writable    []string // the folders that it can write as root
	Loans       Loans
	User        nofollow.User // as whom it connects, so that the node's firewall takes it for the task
	Apart       bool          // the node's loopback is not the task's
	NodeCA      bool          // nobody has told it of a CA of its own, so it gets the node's if there is one
}

// IsEmpty reports whether the task has no use for a gateway.
func (s *Settings) IsEmpty() bool { return len(s.Credentials)+len(s.Addresses.Hosts) == 0 }

// A Task is what a gateway needs of the rest of the daemon. Its events lack only their task.
type Task interface {
	Report(event.Event)
	// Record returns once the event is in the log.
	Record(context.Context, event.Event) error
	Audited() bool
	// Paused is Audited where no baseline holds either.
	Paused() bool
	// LookUp asks the task's own resolvers.
	LookUp(ctx context.Context, name string) ([]netip.Addr, error)
}

// A Gateway serves one task.
type Gateway struct {
	limits Limits
	task   Task
	nodeCA *Authority // may be nil
	server *http.Server
	line   line
	rules  atomic.Pointer[rules]

	judging chan struct{} // holds one for each body that is being judged
	// These can outlast a request's place in active, so each has a bound of its own.
	dials, handlers atomic.Int32

	ctx  context.Context
	stop context.CancelFunc

	mu     sync.Mutex
	quiet  sync.Cond // signalled as a request ends
	conns  int
	active map[*exchange]bool
}

// rules is one version of the settings. No two share a connection to an upstream.
type rules struct {
	Settings
	routes  map[string]*route // by the credentials' names
	keyless *route
	leaves  *leaves
}

var discard = log.New(io.Discard, "", 0) // net/http would quote what a task or an upstream has sent

// New returns a gateway for a task.
func New(limits Limits, task Task, nodeCA *Authority, s Settings) *Gateway {
	g := &Gateway{limits: limits, task: task, nodeCA: nodeCA, judging: make(chan struct{}, 4), active: map[*exchange]bool{}}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.line, g.quiet.L = line{make(chan net.Conn), g.ctx.Done()}, &g.mu
	g.rules.Store(g.rulesOf(s))
	g.server = &http.Server{
		Handler: http.HandlerFunc(g.handle), ErrorLog: discard, DisableGeneralOptionsHandler: true,
		MaxHeaderBytes: limits.HeaderBytes, ReadHeaderTimeout: limits.Header, IdleTimeout: limits.Idle,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		ConnState:   follow, Protocols: new(http.Protocols),
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: limits.Connections, MaxReadFrameSize: 64 << 10, WriteByteTimeout: limits.Stall},
	}
	// It gets connections with their TLS undone, so that their bytes can be looked at as they are read.
	g.server.Protocols.SetHTTP1(true)
	g.server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = g.server.Serve(g.line) }() // until Close
	return g
}

func (g *Gateway) rulesOf(s Settings) *rules {
	r := &rules{Settings: s, routes: map[string]*route{}, leaves: &leaves{authority: sync.OnceValue(func() *Authority {
		if s.NodeCA && g.nodeCA != nil {
			return g.nodeCA
		}
		return AuthorityOf(s.Seed)
	})}}
	r.keyless = &route{gateway: g, rules: r}
	for i, c := range s.Credentials {
		r.routes[c.Name] = &route{gateway: g, rules: r, credential: &s.Credentials[i], to: endpointOf(c.Destination()), token: tokenIn(s.Seed, s.Credentials, c.Env.Token)}
	}
	return r
}

// Update cuts the requests that the new settings would not have forwarded.
func (g *Gateway) Update(s Settings) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if before := g.rules.Load(); before.Evaluator != s.Evaluator {
		g.rules.Store(g.rulesOf(s))
		before.keyless.disconnect()
		for _, old := range before.routes {
			old.disconnect()
		}
	}
	for x := range g.active {
		if !x.isAllowedBy(g.rules.Load()) {
			x.cut("its task has ended, or its policy has changed")
		}
	}
}

// End takes everything away, and returns once every request has been reported.
func (g *Gateway) End() {
	g.Update(Settings{})
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(g.active) > 0 {
		g.quiet.Wait()
	}
}

// Close is End, and closes every connection.
func (g *Gateway) Close() {
	g.End()
	g.stop()
	_ = g.server.Close() // its line cannot fail to close
}

// begin admits a request, unless there are too many or an update has overtaken it.
func (g *Gateway) begin(x *exchange) *refusal {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.active) >= g.limits.Requests {
		return refuse(event.ReasonQuota, "this task has %d requests under way. Try again once some have ended.", g.limits.Requests)
	} else if now := g.rules.Load(); now != x.route.rules && !x.isAllowedBy(now) {
		return refuse(event.ReasonRevoked, "this task's policy has just changed.")
	}
	g.active[x] = true
	return nil
}

func (g *Gateway) finish(x *exchange) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.active, x)
	g.quiet.Broadcast()
}

// host returns what a name offers on a port. One that is no host offers nothing.
func (r *rules) host(to endpoint) policy.Service {
	if r.Evaluator != nil {
		if h, is := r.Evaluator.Host(to.name); is {
			return h.On(to.port)
		}
	}
	return policy.Service{Decision: policy.Decision{Reason: event.ReasonNameNotAllowed}}
}
