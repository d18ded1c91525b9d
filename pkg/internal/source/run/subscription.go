package run

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/internal/source/run/login"
	"github.com/seamwall/seamwall/pkg/internal/source/run/profile"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// A subscription is a login that is refreshed outside the sandbox, for as long as the task runs.
type subscription struct {
	login.Subscription
	credentials []string
	lent        string
	failing     bool
}

func (p *Plan) subscribe(l profile.Login, found login.Found) *subscription {
	s := &subscription{lent: found.Text, Subscription: login.Subscription{
		Refresh: *l.Refresh, Path: found.Path, Key: found.Key, Lock: p.onHost(l.Refresh.Lock), Program: locate("/", p.lookPath(p.agent.Command)),
		Client: &http.Client{Transport: usersTransport{p}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	}}
	p.subscriptions = append(p.subscriptions, s)
	token, err := s.Current()
	if s.failing = err != nil; s.failing {
		p.notef("%s", p.cannotRefresh(err))
	}
	if token != "" {
		s.lent = token
	}
	return s
}

func (p *Plan) cannotRefresh(err error) string {
	return "your login for " + p.agent.Name + " could not be refreshed: " + err.Error() + " (start " + p.agent.Command + " on the host, and sign in if it asks)"
}

// usersTransport has the proxy and the roots that the user's own programs have.
type usersTransport struct{ *Plan }

func (p usersTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	const host = trust.Tree("/")
	system, _ := host.System()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(system.PEM())
	for _, file := range trust.Named(p.hostEnv) {
		if resolved, _, err := p.route(file); err == nil && !p.isWritable(resolved) {
			roots.AppendCertsFromPEM(host.Roots(resolved).PEM())
		}
	}
	either := func(name string) string { return cmp.Or(p.Getenv(name), p.Getenv(strings.ToUpper(name))) }
	proxy := (&httpproxy.Config{HTTPSProxy: either("https_proxy"), NoProxy: either("no_proxy")}).ProxyFunc()
	return (&http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true,
		Proxy: func(r *http.Request) (*url.URL, error) { return proxy(r.URL) },
	}).RoundTrip(request)
}

// keep lends each new access token, whether this or the host's own agent has fetched it. It returns once the context has ended.
func (p *Plan) keep(ctx context.Context, s *subscription, c *client.Client, task string, report *reporter) {
	const often, afterFailure = 2 * time.Second, 30 * time.Second
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(map[bool]time.Duration{false: often, true: afterFailure}[s.failing]):
		}
		var token string
		err := p.user.rights().Do(func() (err error) {
			token, err = s.Current()
			return err
		})
		if err != nil && !s.failing {
			report.warn(text.Escape(p.cannotRefresh(err)))
		}
		loan := client.Loan{Secrets: map[string]string{}}
		for _, name := range s.credentials {
			loan.Secrets[name] = token
		}
		if s.failing = err != nil; token != "" && token != s.lent && len(loan.Secrets) > 0 {
			if _, err := c.Lend(ctx, task, loan); err == nil { // or else the daemon is down, and gets it next time
				s.lent = token
			}
		}
	}
}
