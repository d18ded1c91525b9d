// Package policy defines a task's policy, reads it from text, and evaluates it.
// It does no I/O. Its Evaluator is the reference for the verdicts in the kernel.
package policy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
)

// The type of every policy document.
const (
	APIVersion = "seamwall.dev/v1"
	Kind       = "SandboxPolicy"
)

// A Policy says what a task may reach, and how the files it writes are guarded.
// Its JSON encoding is the canonical form.
type Policy struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   Metadata `json:"metadata"`
	Spec       Spec     `json:"spec"`
}

// Metadata names a policy. Labels and annotations are for its owner's use.
type Metadata struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Spec is the body of a policy. Its zero value enforces, and allows nothing.
type Spec struct {
	Mode    Mode     `json:"mode,omitempty"`
	TTL     Duration `json:"ttl,omitzero"`
	Egress  Egress   `json:"egress,omitzero"`
	Handoff Handoff  `json:"handoff,omitzero"`
	Sockets Sockets  `json:"sockets,omitzero"`
	Ingress Ingress  `json:"ingress,omitzero"`
	// Selector and Priority choose a pod's policy in Kubernetes, and change nothing elsewhere.
	Selector *Selector `json:"selector,omitempty"`
	Priority int32     `json:"priority,omitempty"`
	// Credentials are enforced in every mode. Only root's policies may name a secret's file.
	Credentials []Credential `json:"credentials,omitempty"`
	// Sandbox is for `run`, and changes nothing elsewhere.
	Sandbox Sandbox `json:"sandbox,omitzero"`
	Record  Record  `json:"record,omitzero"`

	Quarantine Quarantine `json:"quarantine,omitzero"`
}

// Record says what is logged of the commands that a task runs.
type Record struct {
	// Arguments adds theirs, less any secret.
	Arguments bool `json:"arguments,omitempty"`
}

// Mode says what follows from a verdict.
type Mode string

// The modes. Off is valid only within Handoff and Sockets, and Scan only as Handoff.Mode.
const (
	Enforce Mode = "enforce"
	Audit   Mode = "audit"
	Off     Mode = "off"
	Scan    Mode = "scan" // refuses and reports nothing, but keeps what was written for review
)

// Egress says what a task may reach.
type Egress struct {
	Allow     []Rule       `json:"allow,omitempty"`
	Deny      []Rule       `json:"deny,omitempty"`
	Resolvers []netip.Addr `json:"resolvers,omitempty"`
	Rate      Rate         `json:"rate,omitzero"`
	Budget    Size         `json:"budget,omitzero"`
	// Proxies are HTTP proxies, each one name or address with one port. They can
	// be reached, and what is asked of them is judged by the other rules.
	Proxies []Destination `json:"proxies,omitempty"`
	// Ask holds a lookup that no rule covers, as a question for the task's owner.
	Ask bool `json:"ask,omitempty"`
}

// Ingress says whom a task may answer.
type Ingress struct {
	// From lists the callers. Nil means anyone, and empty means nobody.
	From []netip.Prefix `json:"from,omitzero"`
}

// A Rule lists destinations. Left empty, Ports and Protocol mean TCP 443 in an
// allow rule, and everything in a deny rule.
type Rule struct {
	Preset   string        `json:"preset,omitempty"`
	To       []Destination `json:"to,omitempty"`
	Ports    []PortRange   `json:"ports,omitempty"` // for destinations without a port of their own
	Protocol Protocol      `json:"protocol,omitempty"`
	Private  bool          `json:"private,omitempty"`
	Verify   Verify        `json:"verify,omitempty"`
	Depth    int           `json:"depth,omitempty"` // labels that a wildcard may stand for; 0 is any
	// Requests, unless it is nil, lists all that may be asked of the names, each as "METHOD /path".
	Requests []string `json:"requests,omitzero"`
}

// Protocol is a transport protocol.
type Protocol string

// The protocols of a rule.
const (
	TCP         Protocol = "tcp"
	UDP         Protocol = "udp"
	AnyProtocol Protocol = "any"
)

// Verify says how a connection to a name proves that name.
type Verify string

// The ways to verify. Left empty, it is TLS on 443, HTTP on 80 and none elsewhere.
const (
	VerifyTLS  Verify = "tls"
	VerifyHTTP Verify = "http"
	VerifyNone Verify = "none"
)

// New returns a policy that allows nothing.
func New(name string) *Policy {
	return &Policy{APIVersion: APIVersion, Kind: Kind, Metadata: Metadata{Name: name}, Spec: Spec{Mode: Enforce}}
}

// Digest identifies the policy's content, however its file was written.
func (p *Policy) Digest() string {
	canonical, _ := json.Marshal(p) // no field of a Policy can fail to encode
	return fmt.Sprintf("sha256:%x", sha256.Sum256(canonical))
}
