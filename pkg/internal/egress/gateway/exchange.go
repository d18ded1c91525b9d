package gateway

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// An exchange is one request with its answer, or one connection whose bytes are passed on.
type exchange struct {
	conn   *conn
	stream *http.ResponseController // nil unless it shares its connection
	cancel context.CancelCauseFunc

	// These do not change once it has begun.
	route   *route // nil if the request names none
	to      endpoint
	request policy.Request
	query   string
	passed  bool
	keyed   bool // it bears a key of the task's own choosing

	waived   atomic.Pointer[refusal] // the first that audit mode has let go
	upstream atomic.Pointer[upstreamConn]
	unsent   *refusal // that came once it had a connection
	recorded bool     // it has been counted in the log

	stall          *time.Timer
	sent, received atomic.Uint64
	uploading      atomic.Bool // it has a body, whose end has not been read
	status         int
	failure        string // why the answer did not come whole
}

// A refusal's text is for the agent, and its detail for the log.
type refusal struct {
	reason  event.Reason
	text    string
	status  int // in place of 403
	detail  string
	address netip.Addr // of the upstream, if that is what is refused
	firm    bool       // audit mode must not make the gateway a way to what only the node can reach
	answer  []byte     // in git's own protocol, in place of the text
}

func (r *refusal) Error() string { return r.text }

func refuse(reason event.Reason, format string, args ...any) *refusal {
	return &refusal{reason: reason, text: fmt.Sprintf(format, args...)}
}

// challenge is no refusal: git and others send a password only once they are asked for it.
var challenge = refuse("", "send this task's token as the password")

// A cutError says why the gateway has ended a request that it was forwarding.
type cutError string

func (e cutError) Error() string { return string(e) }

// cut also ends the wait for a task that neither reads nor writes.
func (x *exchange) cut(why string) {
	x.cancel(cutError(why))
	if x.stream == nil {
		_ = x.conn.tcp.Close()
	}
}

func (x *exchange) credential() *policy.Credential {
	if x.route == nil {
		return nil
	}
	return x.route.credential
}

// waive reports whether audit mode lets a refusal go. It never lends a secret to more.
func (x *exchange) waive(why *refusal) bool {
	if x.credential() != nil || why.firm || !x.conn.gateway.task.Audited() {
		return false
	}
	x.waived.CompareAndSwap(nil, why)
	return true
}

func (x *exchange) isAllowedBy(now *rules) bool {
	c, s := x.credential(), now.host(x.to)
	var addr netip.Addr
	if up := x.upstream.Load(); up != nil && up.dialled == x.to {
		addr = up.remote().Addr()
	}
	if x.conn.gateway.forbidden(now, x.to, addr) != nil {
		return false
	} else if c == nil && now.Evaluator != nil && x.conn.gateway.task.Audited() {
		return true
	} else if up := x.upstream.Load(); x.waived.Load() != nil || up != nil && x.route.vet(now, up.dialled, up.remote()) != nil {
		return false
	}
	if x.passed {
		return s.Allowed && !s.Gateway
	} else if c == nil {
		return s.Gateway && s.Takes(x.request) && x.suits(s) && (!x.keyed || len(now.routesTo(x.to)) == 0)
	}
	next := now.routes[c.Name]
	return next != nil && next.token == x.route.token && next.credential.Upstream == c.Upstream && s.Reason != event.ReasonDenyRule &&
		next.credential.Takes(x.request) && !x.isHeldOtherwiseBy(next.credential)
}

func (c *upstreamConn) remote() netip.AddrPort {
	remote := c.RemoteAddr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(remote.Addr().Unmap(), remote.Port())
}

// connected judges the connection that is about to be used, which may have been made under other rules.
func (x *exchange) connected(conn net.Conn) *refusal {
	for secured, is := conn.(*tls.Conn); is; secured, is = conn.(*tls.Conn) {
		conn = secured.NetConn()
	}
	up := conn.(*upstreamConn)
	x.upstream.Store(up)
	if why := x.route.vet(x.conn.gateway.rules.Load(), up.dialled, up.remote()); why != nil && !x.waive(why) {
		return why
	}
	return nil
}

// watch cuts an exchange that stalls, until the function that it returns is called.
func (x *exchange) watch() func() {
	limit := x.conn.gateway.limits.Stall
	x.stall = time.AfterFunc(limit, func() { x.cut("nothing was sent either way for " + limit.String()) })
	return func() { x.stall.Stop() }
}

func (g *Gateway) handle(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	x := &exchange{conn: ctx.Value(connKey{}).(*conn), cancel: cancel}
	x.conn.handled.Store(true)
	defer g.handlers.Add(-1)
	if int(g.handlers.Add(1)) > 2*g.limits.Requests {
		panic(http.ErrAbortHandler)
	}
	if r.ProtoMajor == 2 {
		x.stream = http.NewResponseController(w)
		defer x.endStreamWith(ctx)()
		defer func() { _ = x.stream.Flush() }() // so that a stream which is not read stays counted
	}
	// After this, net/http reads what is left of the body, and writes what is left of the answer.
	defer x.setDeadline(g.limits.Idle)

	why := x.judge(r, g.rules.Load())
	if x.conn.surplus {
		why = refuse(event.ReasonQuota, "this task has more than %d connections to the gateway. Close some, and try again.", g.limits.Connections)
	} else if why == nil {
		why = g.begin(x)
	}
	if why == nil {
		defer g.finish(x)
		why = x.forward(w, r.WithContext(ctx))
	}
	switch why {
	case nil:
	case challenge:
		w.Header().Set("WWW-Authenticate", `Basic realm="seamwall"`)
		http.Error(w, why.text, http.StatusUnauthorized)
	default:
		x.refuse(w, why)
		x.report(event.Denied, why.reason, why)
	}
}

// setDeadline fails only for a task that has hung up.
func (x *exchange) setDeadline(after time.Duration) {
	if deadline := time.Now().Add(after); x.stream != nil {
		_, _ = x.stream.SetReadDeadline(deadline), x.stream.SetWriteDeadline(deadline)
	} else {
		_ = x.conn.SetDeadline(deadline)
	}
}

// endStreamWith resets a stream once it is cut. The handler must not return before the function that this returns has.
func (x *exchange) endStreamWith(ctx context.Context) func() {
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(done)
		if errors.As(context.Cause(ctx), new(cutError)) {
			x.setDeadline(-time.Second)
		}
	})
	return func() {
		if !stop() {
			<-done
		}
	}
}

// hangUp has a connection of HTTP/1 end with this answer.
func (x *exchange) hangUp(header http.Header) {
	if x.stream == nil || x.conn.surplus {
		header.Set("Connection", "close")
	}
}

func (x *exchange) refuse(w http.ResponseWriter, why *refusal) {
	x.status = max(why.status, http.StatusForbidden)
	x.hangUp(w.Header())
	w.Header().Set("Seamwall-Refusal", string(why.reason))
	// A write fails only if the task has gone.
	switch c, text := x.credential(), "Seamwall, this sandbox's gateway, refused the request: "+why.text; {
	case why.answer != nil:
		x.status = http.StatusOK // git shows nothing of any other
		w.Header().Set("Content-Type", "application/x-git-receive-pack-result")
		_, _ = w.Write(why.answer)
	case c != nil && c.GitHub != nil: // gh shows a message only in this form
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(x.status)
		_ = json.NewEncoder(w).Encode(map[string]string{"message": text})
	default:
		http.Error(w, text, x.status)
	}
}

// verdict returns that on an exchange which has gone through.
func (x *exchange) verdict(reason event.Reason) (event.Verdict, event.Reason) {
	if why := x.waived.Load(); why != nil {
		return event.Audited, why.reason
	}
	return event.Allowed, reason
}

func (x *exchange) bytes() *event.Bytes {
	return &event.Bytes{Sent: x.sent.Load(), Received: x.received.Load()}
}

var anyToken = regexp.MustCompile(tokenPrefix + `[0-9a-f]{8,}`)

func (x *exchange) event(verdict event.Verdict, reason event.Reason) event.Event {
	method, path := x.request.Method, x.request.Path
	if strings.Contains(path, tokenPrefix) {
		path = anyToken.ReplaceAllString(path, "TOKEN")
	}
	e := event.Event{
		Kind: event.KindRequest, Verdict: verdict, Reason: reason, Count: 1, Process: x.conn.Process, Destination: x.to.destination(), Detail: x.failure,
		Request: &event.Request{Method: method[:min(len(method), 16)], Path: path[:min(len(path), event.MaxPath)], Status: x.status},
	}
	if c := x.credential(); c != nil {
		e.Request.Credential = c.Name
	}
	if up := x.upstream.Load(); up != nil && up.dialled == x.to && policy.IsPrivate(up.remote().Addr()) {
		e.Destination.Address = up.remote().Addr() // so that a rule made from this says private
	}
	return e
}

// report takes the refusal if there is one.
func (x *exchange) report(verdict event.Verdict, reason event.Reason, why *refusal) {
	e := x.event(verdict, reason)
	if verdict != event.Denied {
		e.Bytes = x.bytes()
	}
	if x.recorded && reason == event.ReasonCredential {
		e.Count = 0
	}
	if why != nil && why.detail != "" {
		e.Detail = why.detail
	}
	if why != nil && why.address.IsValid() {
		e.Destination.Address = why.address
	}
	x.conn.gateway.task.Report(e)
}
