package gateway

import (
	"crypto/tls"
	"encoding/base64"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A route is one version of a task's credential. No two share a connection to an upstream.
type route struct {
	policy.Credential
	token    string
	writable []string
	to       *event.Destination

	mu        sync.Mutex
	transport *http.Transport
}

func destinationOf(c *policy.Credential) *event.Destination {
	to := c.Destination()
	return &event.Destination{Name: to.Name, Address: to.Prefix.Addr(), Port: to.Ports.First, Protocol: "tcp"}
}

// connect returns the way to the upstream. That is HTTP/1, where what a slow task has not read waits at the upstream.
func (r *route) connect(limits Limits) (*http.Transport, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.transport != nil {
		return r.transport, nil
	}
	roots, err := readRoots(&r.Credential, r.writable)
	if err != nil {
		return nil, err
	}
	const patience = 20 * time.Second
	r.transport = &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: patience}).DialContext,
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, TLSHandshakeTimeout: patience,
		MaxConnsPerHost: limits.Connections, MaxIdleConnsPerHost: 32, IdleConnTimeout: 30 * time.Second,
		MaxResponseHeaderBytes: 2 * int64(limits.HeaderBytes), ExpectContinueTimeout: time.Second,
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

// key returns the value of the upstream's header, and the texts that would give the secret away.
func (r *route) key() (value string, hidden []string, err error) {
	secret, _, err := readSecret(&r.Credential, r.writable)
	if r.Username == "" {
		return r.Prefix + secret, []string{secret}, err
	}
	pair := base64.StdEncoding.EncodeToString([]byte(r.Username + ":" + secret))
	return "Basic " + pair, []string{pair, secret}, err
}
