// Package client calls the daemon's API, which docs/openapi.yaml describes.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/layout"
	"github.com/seamwall/seamwall/pkg/policy"
)

// ErrNoDaemon means that nothing answers on the socket.
var ErrNoDaemon = errors.New("no daemon is running")

// A Client is safe for concurrent use.
type Client struct{ http http.Client }

// New returns a client of the node's daemon or, if stateDir is not empty, of
// the one that was given it as --state-dir.
func New(stateDir string) (*Client, error) {
	l, err := layout.New(stateDir)
	if err != nil {
		return nil, err
	}
	return &Client{http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, // the daemon judges its caller once for each connection
		DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
			err = l.WithSocket(func(path string) error {
				conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
				return err
			})
			if err != nil {
				return nil, dialError{err}
			}
			return conn, nil
		},
	}}}, nil
}

type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

// Status returns what the daemon has proven that it can enforce.
func (c *Client) Status(ctx context.Context) (*Status, error) {
	return call[Status](ctx, c, http.MethodGet, "status", nil)
}

// StartTask makes an empty cgroup that is enforced from before this returns. The
// task ends, and its processes are killed, when the calling process exits.
func (c *Client) StartTask(ctx context.Context, spec TaskSpec) (*Task, error) {
	return call[Task](ctx, c, http.MethodPost, "tasks", spec)
}

// Tasks lists the live tasks, oldest first.
func (c *Client) Tasks(ctx context.Context) ([]Task, error) {
	tasks, err := call[[]Task](ctx, c, http.MethodGet, "tasks", nil)
	if err != nil {
		return nil, err
	}
	return *tasks, nil
}

// SetPolicy replaces a live task's policy, and cuts the flows that it no longer allows.
func (c *Client) SetPolicy(ctx context.Context, id string, p *policy.Policy) (*Task, error) {
	return call[Task](ctx, c, http.MethodPut, "tasks/"+url.PathEscape(id)+"/policy", p)
}

// EndTask kills a task's processes. Its events so far are logged when this returns.
func (c *Client) EndTask(ctx context.Context, id string) (*Task, error) {
	return call[Task](ctx, c, http.MethodDelete, "tasks/"+url.PathEscape(id), nil)
}

// Policy returns a policy from the daemon's --policy-dir.
func (c *Client) Policy(ctx context.Context, name string) (*policy.Policy, error) {
	return call[policy.Policy](ctx, c, http.MethodGet, "policies/"+url.PathEscape(name), nil)
}

// File explains a file. The path must be absolute and free of symbolic links.
func (c *Client) File(ctx context.Context, path string) (*File, error) {
	return call[File](ctx, c, http.MethodGet, "files?"+url.Values{"path": {path}}.Encode(), nil)
}

// Approve lets the host run a file as it is now. If digest is not empty, the
// content must have it.
func (c *Client) Approve(ctx context.Context, path, digest string) (*File, error) {
	return call[File](ctx, c, http.MethodPost, "approvals?"+url.Values{"path": {path}, "digest": {digest}}.Encode(), nil)
}

// An EventQuery selects events.
type EventQuery struct {
	event.Filter
	Last   int  // if above 0, start with only this many of the latest
	Follow bool // go on with new events
}

// Events yields events in order. After an error it yields no more.
func (c *Client) Events(ctx context.Context, q EventQuery) iter.Seq2[*event.Event, error] {
	values := url.Values{
		"task": {q.Task}, "kind": {string(q.Kind)}, "verdict": {string(q.Verdict)}, "since": {q.Since.Format(time.RFC3339Nano)},
		"after": {strconv.FormatUint(q.After, 10)}, "last": {strconv.Itoa(q.Last)}, "follow": {strconv.FormatBool(q.Follow)},
	}
	return func(yield func(*event.Event, error) bool) {
		body, err := c.do(ctx, http.MethodGet, "events?"+values.Encode(), nil)
		if err != nil {
			yield(nil, err)
			return
		}
		defer body.Close()
		for decoder := json.NewDecoder(body); ; {
			e := new(event.Event)
			if err := decoder.Decode(e); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(nil, fmt.Errorf("read events: %w", err))
				return
			}
			if !yield(e, nil) {
				return
			}
		}
	}
}

func call[T any](ctx context.Context, c *Client, method, path string, request any) (*T, error) {
	body, err := c.do(ctx, method, path, request)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	result := new(T)
	if err := json.NewDecoder(body).Decode(result); err != nil {
		return nil, fmt.Errorf("read the daemon's answer: %w", err)
	}
	return result, nil
}

func (c *Client) do(ctx context.Context, method, path string, request any) (io.ReadCloser, error) {
	var payload bytes.Buffer
	if request != nil {
		if err := json.NewEncoder(&payload).Encode(request); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://seamwall/v1/"+path, &payload)
	if err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	if dial := (dialError{}); errors.As(err, &dial) {
		if layout.IsAbsent(dial) {
			return nil, ErrNoDaemon
		}
		return nil, fmt.Errorf("reach the daemon: %w", dial)
	} else if err != nil {
		return nil, fmt.Errorf("call the daemon: %w", errors.Unwrap(err))
	}
	if resp.StatusCode < 300 {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	refusal := &Error{Status: resp.StatusCode}
	_ = json.NewDecoder(resp.Body).Decode(refusal) // the status says enough otherwise
	refusal.Message = cmp.Or(refusal.Message, resp.Status)
	return nil, refusal
}
