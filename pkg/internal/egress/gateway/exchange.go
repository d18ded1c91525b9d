package gateway

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
)

// An exchange is one request with its answer.
type exchange struct {
	conn   *conn
	cancel context.CancelCauseFunc

	route               *route // nil if the request names none
	method, path, query string

	stall          *time.Timer
	sent, received atomic.Uint64
	uploading      atomic.Bool // it has a body, whose end has not been read
	status         int
	failure        string // why the answer did not come whole
}

// A cutError says why the gateway has ended a request that it was forwarding.
type cutError string

func (e cutError) Error() string { return string(e) }

func (x *exchange) cut(why string) {
	x.cancel(cutError(why))
	_ = x.conn.Close() // for a task that neither reads nor writes
}

func (x *exchange) isAllowedBy(routes map[string]*route) bool {
	now := routes[x.route.Name]
	return now == x.route || now != nil && now.token == x.route.token && now.Upstream == x.route.Upstream && now.Allows(x.method, x.path)
}

func (g *Gateway) handle(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	x := &exchange{conn: ctx.Value(connKey{}).(*conn), cancel: cancel}
	x.conn.handled.Store(true)
	// After this, net/http reads what is left of the body, and writes what is left of the answer.
	defer func() { _ = x.conn.SetDeadline(time.Now().Add(g.limits.Idle)) }()

	why := x.judge(r, *g.routes.Load())
	switch {
	case x.conn.surplus:
		why = refuse(event.ReasonQuota, "this task has more than %d connections to the gateway. Close some, and try again.", g.limits.Connections)
	case why != nil:
	case !g.begin(x):
		why = refuse(event.ReasonRequestNotAllowed, "this task's policy has just changed.")
	default:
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
		x.report(event.Denied, why.reason)
	}
}

func (x *exchange) refuse(w http.ResponseWriter, why *refusal) {
	x.status = http.StatusForbidden
	w.Header().Set("Connection", "close")
	w.Header().Set("Seamwall-Refusal", string(why.reason))
	http.Error(w, "Seamwall, this sandbox's gateway, refused the request: "+why.text, x.status)
}

var anyToken = regexp.MustCompile(tokenPrefix + `[0-9a-f]{8,}`)

func (x *exchange) report(verdict event.Verdict, reason event.Reason) {
	e := event.Event{
		Kind: event.KindRequest, Verdict: verdict, Reason: reason, Process: x.conn.Process, Detail: x.failure,
		Request: &event.Request{Method: fmt.Sprintf("%.16s", x.method), Path: fmt.Sprintf("%.256s", anyToken.ReplaceAllString(x.path, "TOKEN")), Status: x.status},
	}
	if x.route != nil {
		e.Request.Credential, e.Destination = x.route.Name, x.route.to
	}
	if verdict == event.Allowed {
		e.Bytes = &event.Bytes{Sent: x.sent.Load(), Received: x.received.Load()}
	}
	x.conn.gateway.report(e)
}
