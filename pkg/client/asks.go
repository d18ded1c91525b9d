package client

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
)

// An Ask is an open question: a task has looked up a name that no rule covers. Allow answers it with yes.
type Ask struct {
	Task    event.Task     `json:"task"`
	Name    string         `json:"name"`
	Process *event.Process `json:"process,omitempty"` // the first that asked
	Time    time.Time      `json:"time"`
}

// Asks lists the open questions, oldest first.
func (c *Client) Asks(ctx context.Context) ([]Ask, error) {
	asks, err := call[[]Ask](ctx, c, http.MethodGet, "asks", nil)
	if err != nil {
		return nil, err
	}
	return *asks, nil
}

// Deny answers a task's question with no.
func (c *Client) Deny(ctx context.Context, id, name string) (*Task, error) {
	return call[Task](ctx, c, http.MethodDelete, taskPath(id)+"/asks/"+url.PathEscape(name), nil)
}
