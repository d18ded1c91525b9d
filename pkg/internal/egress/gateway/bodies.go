package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/seamwall/seamwall/pkg/event"
)

// spend charges the task for bytes that are about to go to the upstream.
func (x *exchange) spend(ctx context.Context, bytes int) *refusal {
	if why := x.waived.Load(); why != nil && !x.conn.gateway.task.Audited() { // a pause has ended
		return why
	}
	if x.conn.Pay != nil && bytes > 0 {
		if reason := x.conn.Pay(ctx, bytes); reason != "" {
			return refuse(reason, "%s. Trying again will not help; ask your operator.", reason.Meaning())
		}
	}
	x.sent.Add(uint64(bytes))
	x.stall.Reset(x.conn.gateway.limits.Stall)
	return nil
}

// isSmall is true of a body that fits net/http's buffer with its head. It goes on in one write, which wakes its reader once.
func isSmall(length int64) bool { return length >= 0 && length <= 3<<10 }

// bodyOf returns what is to be sent of a request, or nil.
func (x *exchange) bodyOf(r *http.Request) (io.ReadCloser, *refusal) {
	if r.ContentLength == 0 {
		return nil, nil
	}
	body := &requestBody{io.NopCloser(r.Body), x, r.Context()}
	if x.uploading.Store(true); !isSmall(r.ContentLength) {
		return body, nil
	}
	content, err := io.ReadAll(body)
	if why := (*refusal)(nil); errors.As(err, &why) {
		return nil, why
	} else if err != nil {
		return nil, refuse(event.ReasonBadRequest, "its body did not come whole.")
	}
	return io.NopCloser(bytes.NewReader(content)), nil
}

type requestBody struct {
	io.ReadCloser
	x   *exchange
	ctx context.Context
}

func (b *requestBody) Read(p []byte) (int, error) {
	var n int
	var err error
	if b.ctx.Err() == nil { // the transport can read on after the handler has returned
		n, err = b.ReadCloser.Read(p)
	}
	if b.ctx.Err() != nil {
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
	if b.x.stall.Reset(b.x.conn.gateway.limits.Stall); err != nil && !errors.Is(err, io.EOF) && !b.x.isUpgraded() {
		b.x.failure = explain(b.ctx, err)
	}
	return n, err
}

// A socket is the upstream's end of a WebSocket.
type socket struct {
	answerBody
	hidden []string
}

// Read hides a secret that comes whole. Nothing can be held back, as a message has no end of line.
func (s *socket) Read(p []byte) (int, error) {
	n, err := s.answerBody.Read(p)
	for _, secret := range s.hidden {
		star(p[:n], []byte(secret))
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	if why := s.x.spend(s.ctx, len(p)); why != nil {
		return 0, why
	}
	return s.ReadCloser.(io.Writer).Write(p)
}

// star puts stars in place of a secret.
func star(text, secret []byte) {
	for at := bytes.Index(text, secret); at >= 0; at = bytes.Index(text, secret) {
		text = text[at+copy(text[at:], bytes.Repeat([]byte("*"), len(secret))):]
	}
}

type bufferPool struct{ sync.Pool }

const bufferSize = 32 << 10

var buffers = &bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (p *bufferPool) Get() []byte  { return p.Pool.Get().(*[bufferSize]byte)[:] }
func (p *bufferPool) Put(b []byte) { p.Pool.Put((*[bufferSize]byte)(b)) }
