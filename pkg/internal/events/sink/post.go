package sink

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/version"
)

const (
	requestTimeout = 20 * time.Second
	maxResponse    = 64 << 10
)

// A poster sends bodies to one address.
type poster struct {
	client  *http.Client
	url     url.URL
	headers map[string]Value
}

func newPoster(c Config) *poster {
	return &poster{url: *c.URL, headers: c.Headers, client: &http.Client{
		Timeout:       requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: c.Roots},
			IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxResponse,
		},
	}}
}

// A refusal is an answer other than 2xx.
type refusal struct {
	status     int
	retryAfter time.Duration
}

func (r *refusal) Error() string {
	return fmt.Sprintf("the receiver answered %d %s", r.status, http.StatusText(r.status))
}

// post returns the start of the answer. Its errors leave out the address, which may hold a token.
func (p *poster) post(ctx context.Context, header http.Header, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the address is not valid")
	}
	request.Header = header
	header.Set("User-Agent", "seamwall/"+version.String())
	for name, value := range p.headers {
		text, err := value.Read()
		if err != nil {
			return nil, fmt.Errorf("header %s: %w", name, err)
		}
		header.Set(name, text)
	}
	response, err := p.client.Do(request)
	if addressed := (*url.Error)(nil); errors.As(err, &addressed) {
		return nil, addressed.Err
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, maxResponse)) // the status has said whether it was taken
	if response.StatusCode/100 != 2 {
		return nil, &refusal{response.StatusCode, retryAfter(response.Header.Get("Retry-After"))}
	}
	return answer, nil
}

func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	return 0
}
