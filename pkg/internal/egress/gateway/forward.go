package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// drainFor is how long a task has to read an answer that came before the end of its request.
const drainFor = 10 * time.Second

// flushEvery is for a large answer of known length. One of unknown length goes on piece by piece.
const flushEvery = 10 * time.Millisecond

// forward either reports the request, or returns why nothing of it was sent.
func (x *exchange) forward(w http.ResponseWriter, r *http.Request) *refusal {
	upstream, err := url.Parse(x.scheme() + "://" + strings.TrimSuffix(x.to.String(), fmt.Sprint(":", usualPort(x.scheme()))) + x.request.Path)
	if err != nil {
		return refuse(event.ReasonBadRequest, "the path is malformed.")
	}
	upstream.RawQuery = x.query
	transport, err := x.route.connect()
	var key string
	var hidden []string
	if err == nil && x.credential() != nil {
		key, hidden, err = x.route.key()
	}
	if err != nil {
		x.failure = err.Error()
		return refuse(event.ReasonNoSecret, "the secret of credential %s cannot be used just now. Tell your operator, who will find why in the log.", x.credential().Name)
	}

	defer x.watch()()
	r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: x.beforeSending(r.Context())}))
	if x.credential() != nil {
		if why := x.judgeBody(r, x.asker(r.Context(), transport, upstream, key)); why != nil {
			return why
		}
	}
	if why := x.spend(r.Context(), len(r.Method)+len(r.RequestURI)+sizeOf(r.Header)); why != nil {
		return why
	}
	body, why := x.bodyOf(r)
	if why != nil {
		return why
	}
	answer := newMasker(w, hidden)
	if c := x.credential(); c != nil && c.GitHub != nil { // with which anyone could clone a private repository
		answer.member = &member{name: `"temp_clone_token"`}
	}
	var refused *refusal
	proxy := &httputil.ReverseProxy{
		Transport: transport, BufferPool: buffers, ErrorLog: discard,
		Rewrite:      func(p *httputil.ProxyRequest) { x.rewrite(p.Out, upstream, key, body) },
		ErrorHandler: func(_ http.ResponseWriter, r *http.Request, err error) { refused = x.fail(r.Context(), w, err) },
	}
	proxy.ModifyResponse = func(response *http.Response) error {
		if answer.whole = isSmall(response.ContentLength); !answer.whole {
			proxy.FlushInterval = flushEvery
		}
		return x.answer(r, response, answer)
	}
	// This is deferred because the proxy ends an answer that has broken off with a panic, which net/http expects.
	defer func() {
		if answer.finish(); x.uploading.Load() && x.stream == nil { // net/http drains it with no deadline
			time.AfterFunc(min(x.conn.gateway.limits.Idle, drainFor), func() { _ = x.conn.tcp.Close() })
		}
		if refused == nil {
			x.reportForwarded(r.Context())
		}
	}()
	_ = http.NewResponseController(w).EnableFullDuplex() // which both protocols have
	proxy.ServeHTTP(answer, r)
	return refused
}

// beforeSending returns the last check of a request, for when it has a connection. One that is to bear a secret goes into the log there.
func (x *exchange) beforeSending(ctx context.Context) func(httptrace.GotConnInfo) {
	return func(info httptrace.GotConnInfo) {
		why := x.connected(info.Conn)
		if why == nil && x.credential() != nil && !x.recorded {
			if x.recorded = x.conn.gateway.task.Record(ctx, x.event(event.Allowed, event.ReasonCredential)) == nil; !x.recorded {
				why = refuse(event.ReasonLogIO, "it cannot be logged just now, and a secret is lent only to a request that has been. Tell your operator.")
			}
		}
		if why != nil {
			x.unsent = why
			x.cancel(why)
			_ = x.upstream.Load().Close() // or the transport would write to it all the same
		}
	}
}

func (x *exchange) rewrite(out *http.Request, upstream *url.URL, key string, body io.ReadCloser) {
	out.URL, out.Host, out.Body, out.Trailer = upstream, "", body, nil
	if x.request.Method != policy.WebSocket {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	if c := x.credential(); c != nil {
		dropUnsafe(out.Header, c.Header, "Accept-Encoding", "Sec-WebSocket-Extensions") // so that an echo of the secret can be seen
		out.Header.Set(c.Header, key)
	}
}

func (x *exchange) isUpgraded() bool { return x.passed || x.status == http.StatusSwitchingProtocols }

// answer readies the upstream's answer to a request for the task.
func (x *exchange) answer(r *http.Request, response *http.Response, to *masker) error {
	body := answerBody{response.Body, x, r.Context()}
	x.status, response.Body = response.StatusCode, &body
	x.received.Add(uint64(sizeOf(response.Header)))
	response.Header.Del("Alt-Svc")
	if x.credential() != nil {
		maskHeader(response.Header, to.hidden)
	}
	if _, writable := body.ReadCloser.(io.Writer); x.isUpgraded() && (x.request.Method != policy.WebSocket || !writable) {
		return errors.New("nobody asked it to switch")
	} else if x.isUpgraded() {
		response.Body = &socket{body, to.hidden}
	}
	if !x.conn.isToHost() {
		x.leadBack(response.Header, response.Request.URL, r.Host)
	}
	if x.uploading.Load() {
		x.hangUp(response.Header) // net/http cannot go on after a body that it has to drain
	}
	return nil
}

func (x *exchange) reportForwarded(ctx context.Context) {
	reason := event.ReasonRequestRule
	if x.failure != "" && !errors.As(context.Cause(ctx), new(*refusal)) {
		reason = event.ReasonUpstreamFailed
	} else if x.credential() != nil {
		reason = event.ReasonCredential
	}
	verdict, reason := x.verdict(reason)
	x.report(verdict, reason, x.waived.Load())
}

func sizeOf(header http.Header) (size int) {
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(": \r\n") + len(value)
		}
	}
	return size
}

// leadBack has a client take a redirect or a next page within the upstream through the gateway, where it is judged anew.
func (x *exchange) leadBack(header http.Header, upstream *url.URL, host string) {
	own := func(reference string) string {
		u, err := upstream.Parse(reference)
		if err != nil || u.Scheme != "https" {
			return reference
		} else if endpointOf((&policy.Credential{Upstream: "https://" + u.Host}).Destination()) != x.to {
			return u.String()
		}
		return "http://" + host + "/" + x.credential().Name + u.RequestURI()
	}
	if location := header.Get("Location"); location != "" {
		header.Set("Location", own(location))
	}
	for i, links := range header["Link"] {
		header["Link"][i] = inBrackets.ReplaceAllStringFunc(links, func(link string) string { return "<" + own(link[1:len(link)-1]) + ">" })
	}
}

var inBrackets = regexp.MustCompile(`<[^<>]*>`)

// fail is for a request that has had no answer. It returns why, if the task's rules kept all of it from being sent.
func (x *exchange) fail(ctx context.Context, w http.ResponseWriter, err error) (why *refusal) {
	switch {
	case x.unsent != nil:
		return x.unsent
	case errors.As(context.Cause(ctx), &why):
		x.failure = "its body was cut: " + why.reason.Meaning()
		x.refuse(w, why)
		return nil
	case errors.As(err, &why):
		return why
	}
	if x.failure = explain(ctx, err); ctx.Err() != nil {
		panic(http.ErrAbortHandler) // or a task that has only stopped writing would get an empty 200
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		x.route.disconnect()
	}
	x.status = http.StatusBadGateway
	x.hangUp(w.Header())
	http.Error(w, "Seamwall, this sandbox's gateway, got no answer from "+x.to.String()+": "+x.failure, x.status)
	return nil
}

// explain quotes nothing that an upstream has sent over HTTP. It returns "" if the task itself has hung up.
func explain(ctx context.Context, err error) string {
	var certificate *tls.CertificateVerificationError
	var lookup *net.DNSError
	var network *net.OpError
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, context.Canceled):
		return ""
	case cause != nil:
		return cause.Error()
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "its certificate is from a CA that is not trusted (add that to the node's roots, to a credential's ca.file or, for run, to $SSL_CERT_FILE)"
	case errors.As(err, &certificate):
		return certificate.Err.Error()
	case errors.As(err, &lookup):
		return "its name cannot be resolved: " + lookup.Err
	case errors.As(err, &network):
		return network.Err.Error()
	}
	return "it broke off, timed out, or is not HTTP over TLS"
}
