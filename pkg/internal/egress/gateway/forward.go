package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// drainFor is how long a task has to read an answer that came before the end of its request.
const drainFor = 10 * time.Second

// forward either reports the request, or returns why nothing of it was sent.
func (x *exchange) forward(w http.ResponseWriter, r *http.Request) *refusal {
	limits := x.conn.gateway.limits
	key, hidden, keyErr := x.route.key()
	transport, rootsErr := x.route.connect(limits)
	if err := errors.Join(keyErr, rootsErr); err != nil {
		x.failure = err.Error()
		return refuse(event.ReasonNoSecret, "the secret of credential %s cannot be read just now. Tell your operator, who will find why in the log.", x.route.Name)
	}
	upstream, err := url.Parse(strings.TrimSuffix(x.route.Upstream, x.route.Path()) + x.path)
	if err != nil {
		return refuse(event.ReasonBadRequest, "the path is malformed.")
	}
	upstream.RawQuery = x.query

	x.stall = time.AfterFunc(limits.Stall, func() { x.cut("nothing was sent either way for " + limits.Stall.String()) })
	defer x.stall.Stop()
	if why := x.spend(r.Context(), len(r.Method)+len(r.RequestURI)+sizeOf(r.Header)); why != nil {
		return why
	}
	answer := newMasker(w, hidden)
	x.uploading.Store(r.ContentLength != 0)
	proxy := httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, BufferPool: buffers, ErrorLog: discard,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL, p.Out.Host, p.Out.Trailer = upstream, "", nil
			dropUnsafe(p.Out.Header, x.route.Header)
			if p.Out.Header.Set(x.route.Header, key); p.Out.Body != nil {
				p.Out.Body = &requestBody{p.Out.Body, x, r.Context()}
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode == http.StatusSwitchingProtocols {
				return errors.New("nobody asked it to switch")
			}
			x.status, response.Body = response.StatusCode, &answerBody{response.Body, x, r.Context()}
			x.received.Add(uint64(sizeOf(response.Header)))
			if x.leadBack(response.Header, upstream, r.Host); x.uploading.Load() {
				response.Header.Set("Connection", "close") // net/http cannot go on after a body that it has to drain
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) { x.fail(r.Context(), w, err) },
	}
	// This is deferred because the proxy ends an answer that has broken off with a panic, which net/http expects.
	defer func() {
		if x.uploading.Load() { // net/http drains it with no deadline
			time.AfterFunc(min(limits.Idle, drainFor), func() { _ = x.conn.Close() })
		}
		if answer.finish(); x.failure != "" && !errors.As(context.Cause(r.Context()), new(*refusal)) {
			x.report(event.Allowed, event.ReasonUpstreamFailed)
		} else {
			x.report(event.Allowed, event.ReasonCredential)
		}
	}()
	_ = http.NewResponseController(w).EnableFullDuplex() // which HTTP/1 has
	proxy.ServeHTTP(answer, r)
	return nil
}

func sizeOf(header http.Header) (size int) {
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(": \r\n") + len(value)
		}
	}
	return size
}

// spend charges the task for bytes that are about to go to the upstream.
func (x *exchange) spend(ctx context.Context, bytes int) *refusal {
	if x.conn.Pay != nil && bytes > 0 {
		if reason := x.conn.Pay(ctx, bytes); reason != "" {
			return refuse(reason, "%s. Trying again will not help; ask your operator.", reason.Meaning())
		}
	}
	x.sent.Add(uint64(bytes))
	x.stall.Reset(x.conn.gateway.limits.Stall)
	return nil
}

type requestBody struct {
	io.ReadCloser
	x   *exchange
	ctx context.Context
}

func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.ctx.Err() != nil { // the transport can read on after the handler has returned
		return 0, context.Cause(b.ctx)
	}
	why := b.x.spend(b.ctx, n)
	if errors.Is(err, io.EOF) {
		b.x.uploading.Store(false)
	} else if err != nil {
		why = refuse(event.ReasonBadRequest, "its body is malformed.")
	}
	if why != nil {
		b.x.cancel(why)
		return 0, why
	}
	return n, err
}

type answerBody struct {
	io.ReadCloser
	x   *exchange
	ctx context.Context
}

func (b *answerBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.x.received.Add(uint64(n))
	if b.x.stall.Reset(b.x.conn.gateway.limits.Stall); err != nil && !errors.Is(err, io.EOF) {
		b.x.failure = explain(b.ctx, err)
	}
	return n, err
}

// leadBack has a client take a redirect or a next page within the upstream through the gateway, where it is judged anew.
func (x *exchange) leadBack(header http.Header, upstream *url.URL, host string) {
	own := func(reference string) string {
		u, err := upstream.Parse(reference)
		if err != nil || u.Scheme != "https" {
			return reference
		} else if to := (&policy.Credential{Upstream: "https://" + u.Host}).Destination(); to != x.route.Destination() {
			return u.String()
		}
		return "http://" + host + "/" + x.route.Name + u.RequestURI()
	}
	if location := header.Get("Location"); location != "" {
		header.Set("Location", own(location))
	}
	for i, links := range header["Link"] {
		header["Link"][i] = inBrackets.ReplaceAllStringFunc(links, func(link string) string { return "<" + own(link[1:len(link)-1]) + ">" })
	}
}

var inBrackets = regexp.MustCompile(`<[^<>]*>`)

// fail is for a request that has had no answer.
func (x *exchange) fail(ctx context.Context, w http.ResponseWriter, err error) {
	if why := (*refusal)(nil); errors.As(context.Cause(ctx), &why) {
		x.failure = "its body was cut: " + why.reason.Meaning()
		x.refuse(w, why)
		return
	}
	if x.failure = explain(ctx, err); ctx.Err() != nil {
		panic(http.ErrAbortHandler) // or a task that has only stopped writing would get an empty 200
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		x.route.disconnect()
	}
	x.status = http.StatusBadGateway
	w.Header().Set("Connection", "close")
	http.Error(w, "Seamwall, this sandbox's gateway, got no answer from "+x.route.Upstream+": "+x.failure, x.status)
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
	case errors.As(err, &certificate):
		return certificate.Err.Error()
	case errors.As(err, &lookup):
		return "its name cannot be resolved: " + lookup.Err
	case errors.As(err, &network):
		return network.Err.Error()
	}
	return "it broke off, timed out, or is not HTTP over TLS"
}

type bufferPool struct{ sync.Pool }

const bufferSize = 32 << 10

var buffers = &bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (p *bufferPool) Get() []byte  { return p.Pool.Get().(*[bufferSize]byte)[:] }
func (p *bufferPool) Put(b []byte) { p.Pool.Put((*[bufferSize]byte)(b)) }
