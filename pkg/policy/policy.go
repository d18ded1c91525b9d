// Package policy defines a task's policy, reads it from text, and evaluates it.
// It does no I/O. Its Evaluator is the reference for the verdicts in the kernel.
package policy

import (
	"cmp"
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
}

// Mode says what follows from a verdict.
type Mode string

// The modes. Off is valid only within Handoff.
const (
	Enforce Mode = "enforce"
	Audit   Mode = "audit"
	Off     Mode = "off"
)

// Egress says what a task may reach.
type Egress struct {
	Allow     []Rule       `json:"allow,omitempty"`
	Deny      []Rule       `json:"deny,omitempty"`
	Resolvers []netip.Addr `json:"resolvers,omitempty"`
	Rate      Rate         `json:"rate,omitzero"`
	Budget    Size         `json:"budget,omitzero"`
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

// Handoff says how the files that a task writes are guarded.
type Handoff struct {
	Mode Mode         `json:"mode,omitempty"`
	Uses map[Use]Mode `json:"uses,omitempty"`
}

// A Use is a way in which a host process can come to run a file.
type Use string

// The uses.
const (
	UseExec    Use = "exec"    // executing it, or naming it on a script's #! line
	UseLibrary Use = "library" // mapping it as code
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

// HandoffMode returns the mode of the handoff guard, with its default applied.
func (s *Spec) HandoffMode() Mode {
	return cmp.Or(s.Handoff.Mode, s.Mode, Enforce)
}

// UseMode returns the mode of one use, with its default applied.
func (s *Spec) UseMode(use Use) Mode {
	if s.HandoffMode() == Off {
		return Off
	}
	return cmp.Or(s.Handoff.Uses[use], s.HandoffMode())
}

// RequiresHandoff reports whether the policy names enforce for any handoff. A
// task with such a policy does not start on a kernel that offers less.
func (s *Spec) RequiresHandoff() bool {
	for use, mode := range s.Handoff.Uses {
		if mode == Enforce && s.UseMode(use) == Enforce {
			return true
		}
	}
	return s.Handoff.Mode == Enforce
}
