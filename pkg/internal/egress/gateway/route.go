package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/policy"
)

// An endpoint is an upstream's name, or its address, with a port.
type endpoint struct {
	name string
	port uint16
}

func endpointOf(to policy.Destination) endpoint {
	return endpoint{policy.Destination{Name: to.Name, Prefix: to.Prefix}.String(), to.Ports.First}
}

// parseEndpoint reads a Host header, or what is to be dialled. If it is neither, the name is empty.
func parseEndpoint(authority string, usualPort uint16) endpoint {
	host, port, err := net.SplitHostPort(authority)
	if err != nil {
		host, port = authority, strconv.Itoa(int(usualPort))
	}
	number, _ := strconv.ParseUint(port, 10, 16) // then it is no upstream's
	if name, err := policy.CanonicalName(host); err == nil {
		return endpoint{name, uint16(number)}
	} else if addr, err := netip.ParseAddr(host); err == nil {
		return endpoint{addr.String(), uint16(number)}
	}
	return endpoint{}
}

func (e endpoint) String() string { return net.JoinHostPort(e.name, strconv.Itoa(int(e.port))) }

func (e endpoint) destination() *event.Destination {
	if e.name == "" {
		return nil
	}
	if addr, err := netip.ParseAddr(e.name); err == nil {
		return &event.Destination{Address: addr, Port: e.port, Protocol: "tcp"}
	}
	return &event.Destination{Name: e.name, Port: e.port, Protocol: "tcp"}
}

// A route is the way to upstreams for one credential, or for all requests that bear none.
type route struct {
	gateway    *Gateway
	rules      *rules
	credential *policy.Credential // may be nil
	to         endpoint           // the credential's
	token      string

	mu        sync.Mutex
	transport *http.Transport
}

const dialPatience = 20 * time.Second

// isRoots reports whether root has named the upstream. It is then reached as the daemon's own sinks are.
func (r *route) isRoots() bool { return r.credential != nil && !r.credential.IsLent() }

// connect returns the way to the upstream. That is HTTP/1, where what a slow task has not read waits at the upstream.
func (r *route) connect() (*http.Transport, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.transport != nil {
		return r.transport, nil
	}
	roots, err := r.roots()
	if err != nil {
		return nil, err
	}
	limits := r.gateway.limits
	r.transport = &http.Transport{
		Proxy: func(request *http.Request) (*url.URL, error) { return r.proxyFor(request.URL) }, DialContext: r.dialAddress,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12, DynamicRecordSizingDisabled: true},
		TLSHandshakeTimeout: dialPatience, MaxIdleConns: 64, MaxIdleConnsPerHost: 32, IdleConnTimeout: 30 * time.Second,
		MaxResponseHeaderBytes: 2 * int64(limits.HeaderBytes), ExpectContinueTimeout: time.Second, DisableCompression: r.credential == nil,
	}
	return r.transport, nil
}

// disconnect has the next request read the roots again.
func (r *route) disconnect() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.transport != nil {
		r.transport.CloseIdleConnections()
	}
	r.transport = nil
}

func (r *route) mayBePrivate(now *rules, to endpoint) bool {
	return now.host(to).Private || r.credential != nil && (r.credential.Private || r.credential.Destination().Name == "")
}

// proxyFor returns the daemon's own proxy for root's credentials, and otherwise the policy's first, for a public host.
func (r *route) proxyFor(upstream *url.URL) (*url.URL, error) {
	switch {
	case r.isRoots():
		return http.ProxyFromEnvironment(&http.Request{URL: upstream})
	case len(r.rules.Proxies) == 0 || r.mayBePrivate(r.rules, parseEndpoint(upstream.Host, usualPort(upstream.Scheme))):
		return nil, nil
	}
	return &url.URL{Scheme: "http", Host: endpointOf(r.rules.Proxies[0]).String()}, nil
}

func usualPort(scheme string) uint16 {
	if scheme == "http" {
		return 80
	}
	return 443
}

// isProxy tells what is dialled for the sake of an upstream from the upstream itself.
func (r *route) isProxy(dialled endpoint) bool {
	if r.isRoots() {
		return dialled != r.to
	}
	return len(r.rules.Proxies) > 0 && dialled == endpointOf(r.rules.Proxies[0]) && !r.rules.host(dialled).Allowed
}

// An upstreamConn knows what it was dialled as.
type upstreamConn struct {
	*net.TCPConn
	dialled endpoint
}

func (r *route) dialAddress(ctx context.Context, _, address string) (net.Conn, error) {
	return r.dial(ctx, parseEndpoint(address, 0))
}

// dial connects to the first of a name's addresses that the task's rules allow, and that answers.
func (r *route) dial(ctx context.Context, to endpoint) (_ net.Conn, err error) {
	defer r.gateway.dials.Add(-1)
	if int(r.gateway.dials.Add(1)) > r.gateway.limits.Requests { // net/http goes on dialling for a request that has gone
		return nil, refuse(event.ReasonQuota, "this task is making %d connections already. Try again in a while.", r.gateway.limits.Requests)
	}
	var addrs []netip.Addr
	user := r.rules.User
	if r.isRoots() {
		user = nofollow.User{}
	}
	if addr, isName := netip.ParseAddr(to.name); isName == nil {
		addrs = []netip.Addr{addr}
	} else if r.isRoots() {
		addrs, err = net.DefaultResolver.LookupNetIP(ctx, "ip", to.name+".")
	} else {
		addrs, err = r.gateway.task.LookUp(ctx, to.name)
	}
	var refused error
	dialer := net.Dialer{Timeout: max(dialPatience/time.Duration(len(addrs)+1), 3*time.Second)}
	for _, addr := range addrs[:min(len(addrs), 8)] {
		remote := netip.AddrPortFrom(addr.Unmap(), to.port)
		if why := r.vet(r.gateway.rules.Load(), to, remote); why != nil && (r.credential != nil || why.firm || !r.gateway.task.Audited()) {
			refused = why
			continue
		}
		var conn *net.TCPConn
		failed := user.Do(func() (err error) {
			conn, err = dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, remote)
			return err
		})
		if failed == nil {
			return &upstreamConn{conn, to}, nil
		}
		err = cmp.Or(err, failed)
	}
	return nil, cmp.Or(err, refused, errors.New("it has no address"))
}

// vet holds an address to the task's deny, private and metadata rules.
func (r *route) vet(now *rules, dialled endpoint, remote netip.AddrPort) *refusal {
	isProxy := r.isProxy(dialled)
	if now.Evaluator == nil {
		return refuse(event.ReasonRevoked, "this task has ended.")
	} else if isProxy && r.isRoots() {
		return nil
	} else if why := r.gateway.forbidden(now, dialled, remote.Addr()); why != nil {
		return why
	}
	d := now.Evaluator.CheckUpstream(remote, isProxy || r.mayBePrivate(now, dialled))
	addr := remote.Addr()
	isNodes := addr.IsLoopback() || addr.IsUnspecified()
	if isNodes && now.Apart && r.credential == nil {
		d = policy.Decision{Reason: event.ReasonPrivateAddress}
	} else if d.Allowed {
		return nil
	}
	why := refuse(d.Reason, "%s. Trying again will not help; ask your operator.", d.Reason.Meaning())
	why.address, why.firm = addr, now.Apart && (isNodes || d.Reason == event.ReasonMetadata)
	return why
}

// forbidden holds an upstream to the task's baselines. Its address may not be known yet.
func (g *Gateway) forbidden(now *rules, to endpoint, addr netip.Addr) *refusal {
	flow := policy.Flow{Name: to.name, Addr: addr, Port: to.port, Protocol: policy.TCP}
	if given, err := netip.ParseAddr(to.name); err == nil {
		flow.Name, flow.Addr = "", given
	}
	if now.Evaluator == nil || g.task.Paused() {
		return nil
	}
	name := now.Evaluator.Forbids(flow)
	if name == "" {
		return nil
	}
	why := refuse(event.ReasonBaseline, "baseline %s forbids that host. Trying again will not help, and no policy can allow it.", name)
	why.address, why.firm = addr, true
	return why
}

// key returns the value of the upstream's header, and the texts that would give the secret away.
func (r *route) key() (value string, hidden []string, err error) {
	c := r.credential
	secret, _, err := secretOf(c, &r.rules.Settings)
	if c.Username == "" {
		return c.Prefix + secret, []string{secret}, err
	}
	pair := base64.StdEncoding.EncodeToString([]byte(c.Username + ":" + secret))
	return "Basic " + pair, []string{pair, secret}, err
}
