package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/seamwall/seamwall/pkg/policy"
)

// AttachSpec makes a task of something that exists. It gives either a Policy or
// a PolicyName and, unless the task is live, a cgroup, an interface or a PID.
type AttachSpec struct {
	Labels     map[string]string `json:"labels,omitempty"`
	Policy     *policy.Policy    `json:"policy,omitempty"`
	PolicyName string            `json:"policyName,omitempty"` // in --policy-dir; the task follows its changes
	Cgroups    []string          `json:"cgroups,omitempty"`
	Interfaces []string          `json:"interfaces,omitempty"` // the node's ends of veths, and taps
	// PID stands for a process's cgroup, and for the veths of its network namespace if no one else is in that.
	PID int32 `json:"pid,omitempty"`
	// Addresses are those that the task may send from over its interfaces. By
	// default they are those at a veth's other end, or else those routed there.
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	Resolvers []netip.Addr   `json:"resolvers,omitempty"` // beside the policy's
	// Writable lists the host's folders that it can write, as for TaskSpec.
	Writable  []string   `json:"writable,omitempty"`
	Container *Container `json:"container,omitempty"`
	// Secrets and Roots are as for TaskSpec. A live task keeps those that are not given again.
	Secrets map[string]string `json:"secrets,omitempty"`
	Roots   string            `json:"roots,omitempty"`
	// Resume carries on a task that was suspended, on any node. It needs no policy then.
	Resume Suspension `json:"resume,omitempty"`
}

// Container is what a runtime knows of the container that an AttachSpec's PID is to start.
// Its task ends with its last process, and is refused if it could get around the guard.
type Container struct {
	// Resolvers and Search are those that the runtime gave it. Without any, the node's hold.
	Resolvers []netip.Addr `json:"resolvers,omitempty"`
	Search    []string     `json:"search,omitempty"`
	// Capabilities are those that it can ever have, such as CAP_NET_RAW.
	Capabilities []string `json:"capabilities,omitempty"`
	// Labels are its own. Those that the daemon's config lists go on its events.
	Labels map[string]string `json:"labels,omitempty"`
	// NewNetwork says that its network namespace was made for it alone.
	NewNetwork bool `json:"newNetwork,omitempty"`
	// Gateway is what its tokens and its CA were made from, before it had a task.
	Gateway *Gateway `json:"gateway,omitempty"`
}

// Gateway is how a task uses the gateway.
type Gateway struct {
	Seed     string `json:"seed"`               // of its tokens and its CA: at least 26 random characters
	OverLink bool   `json:"overLink,omitempty"` // its sockets are not the node's kernel's
}

// An Interface is the node's end of a task's veth or tap.
type Interface struct {
	Name      string         `json:"name"`
	Addresses []netip.Prefix `json:"addresses"` // that the task may send from
}

// State is empty for a task that runs under its policy.
type State string

// The states in which a task can send nothing.
const (
	Quarantined State = "quarantined" // and it is frozen
	Detached    State = "detached"    // it has ended, but some of it still exists
)

// A Detachment says what becomes of what still runs.
type Detachment struct {
	Release bool `json:"release,omitempty"` // it is no longer enforced at all
}

func taskPath(id string) string { return "tasks/" + url.PathEscape(id) }

// Attach makes a task, which is enforced from before this returns. A live task
// gets the policy in place of its own, and whatever else is given as well.
func (c *Client) Attach(ctx context.Context, id string, spec AttachSpec) (*Task, error) {
	return call[Task](ctx, c, http.MethodPut, taskPath(id), spec)
}

// Detach ends a task for good, and kills nothing. What still runs stays cut off, unless it is released.
func (c *Client) Detach(ctx context.Context, id string, how Detachment) (*Task, error) {
	return call[Task](ctx, c, http.MethodPost, taskPath(id)+"/detach", how)
}

// A Suspension is JSON that carries a task on. Keep it as a secret: the task's tokens can be made from it.
type Suspension = json.RawMessage

// Suspend cuts an attached task off, and stops the clock of its TTL. Until it is attached again, a repeated call returns the same.
func (c *Client) Suspend(ctx context.Context, id string) (Suspension, error) {
	suspension, err := call[Suspension](ctx, c, http.MethodPost, taskPath(id)+"/suspend", nil)
	if err != nil {
		return nil, err
	}
	return *suspension, nil
}

// Quarantine cuts a task off, and freezes it.
func (c *Client) Quarantine(ctx context.Context, id string) (*Task, error) {
	return call[Task](ctx, c, http.MethodPut, taskPath(id)+"/quarantine", nil)
}

// LiftQuarantine lets a task run under its policy again.
func (c *Client) LiftQuarantine(ctx context.Context, id string) (*Task, error) {
	return call[Task](ctx, c, http.MethodDelete, taskPath(id)+"/quarantine", nil)
}

// AllTasks is Tasks with the Detached ones too.
func (c *Client) AllTasks(ctx context.Context) ([]Task, error) { return c.tasks(ctx, "tasks?all=true") }
