package egress

import (
	"errors"
	"net/netip"

	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A Fact is one thing that a task has learned of a name, in a form that holds on any node.
type Fact struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address,omitzero"`
	Alias   string     `json:"alias,omitempty"`
	Seconds uint32     `json:"seconds"` // for which it still holds
}

// Facts returns those that have not expired, the oldest first.
func (g *Guard) Facts() (facts []Fact) {
	g.learning.Lock()
	defer g.learning.Unlock()
	now := kernel.NowSeconds()
	for key, expires := range g.names.resolutions.all() {
		if expires > now {
			facts = append(facts, Fact{Name: key.name.text, Address: key.addr, Seconds: expires - now})
		}
	}
	for key, expires := range g.names.aliases.all() {
		if expires > now {
			facts = append(facts, Fact{Name: key.head.text, Alias: key.text, Seconds: expires - now})
		}
	}
	return facts
}

// Recall gives a new task what it had learned elsewhere. Its own rules say what that allows.
func (g *Guard) Recall(facts []Fact) error {
	if len(facts) > maxAddresses+maxAliases {
		return errors.New("it has more learned names than a task can")
	}
	g.learning.Lock()
	defer g.learning.Unlock()
	defer g.names.count()
	r, now := g.current.Load(), kernel.NowSeconds()
	for _, fact := range facts {
		text, err := policy.CanonicalName(fact.Name)
		var n *name
		if err == nil {
			n, err = g.names.intern(r, text)
		}
		if expires := now + min(fact.Seconds, maxTTL+g.engine.grace); err == nil && fact.Address.IsValid() {
			err = g.names.learn(r, n, fact.Address.Unmap().WithZone(""), expires, expires)
		} else if err == nil {
			err = g.names.learnAlias(n, fact.Alias, expires, expires)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
