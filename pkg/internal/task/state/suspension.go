package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress"
	"github.com/seamwall/seamwall/pkg/policy"
)

// The type of a Suspension.
const (
	suspensionKind    = "SuspendedTask"
	suspensionVersion = 1
)

// A Suspension is a task on its way to another link or node. It has the seed of the task's tokens, and no lent secret.
type Suspension struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`
	ID      string `json:"id"`

	Life      Life              `json:"life"`
	Labels    map[string]string `json:"labels,omitempty"`
	Policy    *policy.Policy    `json:"policy"`
	Follows   bool              `json:"follows,omitempty"`
	Grants    []client.Grant    `json:"grants,omitempty"` // each with the time that it has left
	Declined  []string          `json:"declined,omitempty"`
	Resolvers []netip.Addr      `json:"resolvers,omitempty"`
	Seed      string            `json:"seed,omitempty"`
	Prepared  bool              `json:"prepared,omitempty"`
	Roots     string            `json:"roots,omitempty"`
	Learned   []egress.Fact     `json:"learned,omitempty"`

	// Digest is of all the rest, however it is laid out. It shows damage, and is no signature.
	Digest string `json:"digest"`
}

func (s Suspension) digest() string {
	s.Digest = ""
	encoded, _ := json.Marshal(s) // no field can fail to encode
	return fmt.Sprintf("sha256:%x", sha256.Sum256(encoded))
}

// Seal finishes one that has been filled in.
func (s *Suspension) Seal() {
	s.Kind, s.Version = suspensionKind, suspensionVersion
	s.Digest = s.digest()
}

// ParseSuspension takes only what Seal has finished.
func ParseSuspension(data []byte) (*Suspension, error) {
	var head struct {
		Kind    string `json:"kind"`
		Version int    `json:"version"`
	}
	if json.Unmarshal(data, &head) != nil || head.Kind != suspensionKind {
		return nil, errors.New("it is not a suspended task (give what seamwall suspend printed)")
	} else if head.Version != suspensionVersion {
		return nil, fmt.Errorf("it has format %d, and this release reads %d (upgrade this node)", head.Version, suspensionVersion)
	}
	s, decoder := new(Suspension), json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if decoder.Decode(s) != nil || s.Policy == nil || s.Digest != s.digest() {
		return nil, errors.New("it has been damaged or changed since seamwall suspend printed it")
	}
	var err error
	if s.Policy, err = s.Policy.Canonical(); err != nil {
		return nil, fmt.Errorf("its policy cannot be used here: %w", err)
	}
	return s, nil
}
