package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress/hello"
	"github.com/seamwall/seamwall/pkg/policy"
)

// pass joins a connection to a host's port that has no request rules, such as that of SSH. The task has
// only the gateway's address for that name, so it cannot go there by itself.
func (c *conn) pass(r *rules, to endpoint, s policy.Service) {
	g := c.gateway
	ctx, cancel := context.WithCancelCause(g.ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { _ = c.tcp.Close() })()
	x := &exchange{conn: c, cancel: cancel, route: r.keyless, to: to, passed: true}
	var first []byte
	if s.Allowed && (s.TLS || s.HTTP) {
		first, s.Reason = c.readName(to, s)
	}
	switch {
	case to.name == "" || strings.HasPrefix(to.name, "*") || c.surplus:
		c.report(event.Denied, event.ReasonGatewayOnly, to)
		return
	case g.forbidden(r, to, netip.Addr{}) != nil:
		c.report(event.Denied, event.ReasonBaseline, to)
		return
	case s.Reason != event.ReasonNameRule && !x.waive(refuse(s.Reason, "")):
		c.report(event.Denied, s.Reason, to)
		return
	case g.begin(x) != nil:
		return
	}
	defer g.finish(x)
	defer x.watch()()
	far, err := x.route.dial(ctx, to)
	if why := (*refusal)(nil); errors.As(err, &why) {
		c.report(event.Denied, why.reason, to)
		return
	} else if err != nil {
		c.report(event.Allowed, event.ReasonUpstreamFailed, to)
		return
	}
	defer far.Close()
	defer context.AfterFunc(ctx, func() { _ = far.Close() })()
	if why := x.connected(far); why != nil {
		c.report(event.Denied, why.reason, to)
		return
	}
	verdict, reason := x.verdict(event.ReasonNameRule)
	c.report(verdict, reason, to)
	x.splice(ctx, far, &unread{c.tcp, first})
	g.task.Report(event.Event{Kind: event.KindEgress, Verdict: verdict, Reason: reason, Destination: to.destination(), Bytes: x.bytes()})
}

// splice returns once both ends have finished, or one has failed.
func (x *exchange) splice(ctx context.Context, far net.Conn, near io.Reader) {
	finish := func(to io.Writer, from io.Reader) {
		if _, err := io.Copy(to, from); err != nil {
			x.cancel(err)
		} else if half, can := to.(interface{ CloseWrite() error }); can {
			_ = half.CloseWrite() // the other way then fails too
		}
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		finish(far, &requestBody{io.NopCloser(near), x, ctx})
	}()
	finish(x.conn.tcp, &answerBody{far, x, ctx})
	<-sent
}

// readName holds a connection to the name check that its rule asks for. It returns what it has read, with the verdict.
func (c *conn) readName(to endpoint, s policy.Service) (first []byte, _ event.Reason) {
	_ = c.tcp.SetReadDeadline(time.Now().Add(c.gateway.limits.Header)) // if it has closed, the read fails too
	defer func() { _ = c.tcp.SetReadDeadline(time.Time{}) }()
	for piece := make([]byte, 4096); len(first) < c.gateway.limits.HeaderBytes; {
		n, err := c.tcp.Read(piece)
		first = append(first, piece[:n]...)
		find, allowed := hello.Host, s.HTTP
		if hello.IsTLS(first) {
			find, allowed = hello.ServerName, s.TLS
		}
		switch name, unfound := find(first); {
		case err == nil && errors.Is(unfound, hello.ErrIncomplete):
		case unfound != nil || !allowed:
			return first, event.ReasonNoName
		case !strings.EqualFold(strings.TrimSuffix(name, "."), to.name):
			return first, event.ReasonNotResolved
		default:
			return first, event.ReasonNameRule
		}
	}
	return first, event.ReasonNoName
}
