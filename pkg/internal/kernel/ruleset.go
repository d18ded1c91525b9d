package kernel

import (
	"errors"
	"math/bits"
	"net/netip"

	"github.com/seamwall/seamwall/pkg/event"
)

// A Class identifies a table of ports within a Ruleset.
type Class uint32

// Callers stands in for a protocol where a verdict is on answering a caller. Its port is 0.
const Callers = 0

// A Span gives one verdict to a run of ports.
type Span struct {
	Protocol    uint8
	First, Last uint16
	Reason      event.Reason
	Checks      Checks
}

// A LearnedName says that a task resolved the name of a class to an address.
type LearnedName struct {
	Class   Class
	Expires uint32 // seconds on the boot clock
}

// NamesPerAddress is how many names the kernel keeps for one address.
const NamesPerAddress = len(egressLearned{}.Names)

// A Ruleset is one version of one task's rules. It does nothing until a Task
// names it. It is not safe for concurrent use.
type Ruleset struct {
	k        *Kernel
	id       uint32
	prefixes []egressPrefixKey
	ports    map[Class][]egressPortKey
	learned  map[netip.Addr]struct{}
}

// NewRuleset returns an empty ruleset, which refuses everything.
func (k *Kernel) NewRuleset() *Ruleset {
	return &Ruleset{k: k, id: k.lastRuleset.Add(1), ports: map[Class][]egressPortKey{}, learned: map[netip.Addr]struct{}{}}
}

// AddPrefix gives a class to the addresses of a prefix that no longer one covers.
func (r *Ruleset) AddPrefix(prefix netip.Prefix, class Class) error {
	key := egressPrefixKey{
		Bits:    uint32(32 + 128 - prefix.Addr().BitLen() + prefix.Bits()),
		Ruleset: r.id,
		Addr:    toAddr(prefix.Addr()),
	}
	r.prefixes = append(r.prefixes, key)
	return r.k.egress.Prefixes.Put(&key, uint32(class))
}

// AddClass writes a table of ports. Its spans must not overlap.
func (r *Ruleset) AddClass(class Class, spans []Span) error {
	for _, span := range spans {
		rule := egressPortRule{Reason: toReason(span.Reason), Checks: uint8(span.Checks)}
		// The trie holds a range as the fewest aligned blocks that make it up.
		for port := uint32(span.First); port <= uint32(span.Last); {
			size := min(bits.TrailingZeros32(port), bits.Len32(uint32(span.Last)-port+1)-1)
			key := egressPortKey{
				Bits: uint32(96 - size), Ruleset: r.id, Class: uint32(class),
				Protocol: span.Protocol, Port: bits.ReverseBytes16(uint16(port)),
			}
			r.ports[class] = append(r.ports[class], key)
			if err := r.k.egress.Ports.Put(&key, &rule); err != nil {
				return err
			}
			port += 1 << size
		}
	}
	return nil
}

// RemoveClass removes a table of ports.
func (r *Ruleset) RemoveClass(class Class) error {
	var err error
	for _, key := range r.ports[class] {
		err = errors.Join(err, remove(r.k.egress.Ports, &key))
	}
	delete(r.ports, class)
	return err
}

// SetLearned replaces the names of an address, of which there may be none.
func (r *Ruleset) SetLearned(addr netip.Addr, names []LearnedName) error {
	key := egressLearnedKey{Ruleset: r.id, Addr: toAddr(addr)}
	if len(names) == 0 {
		delete(r.learned, addr)
		return remove(r.k.egress.Learned, &key)
	}
	var value egressLearned
	for i, name := range names {
		value.Names[i] = egressLearnedName{Class: uint32(name.Class), Expires: name.Expires}
	}
	r.learned[addr] = struct{}{}
	return r.k.egress.Learned.Put(&key, &value)
}

// Remove takes the ruleset out of the kernel. No task may name it any more.
func (r *Ruleset) Remove() error {
	var err error
	// In this order, a program that is still reading the ruleset can only refuse.
	for addr := range r.learned {
		err = errors.Join(err, r.SetLearned(addr, nil))
	}
	for class := range r.ports {
		err = errors.Join(err, r.RemoveClass(class))
	}
	for _, key := range r.prefixes {
		err = errors.Join(err, remove(r.k.egress.Prefixes, &key))
	}
	r.prefixes = nil
	return err
}

// WaitForPrograms returns once no program can still be using a replaced ruleset.
func (k *Kernel) WaitForPrograms() error {
	k.tallying.Lock()
	defer k.tallying.Unlock()
	active, err := k.activeTallies()
	if err != nil {
		return err
	}
	return k.egress.Tallies.Put(uint32(0), active)
}

// RemoveInheritedRulesets removes those of an earlier daemon, once each task has a new one.
func (k *Kernel) RemoveInheritedRulesets() error {
	if k.inherited == 0 {
		return nil
	}
	if err := k.WaitForPrograms(); err != nil {
		return err
	}
	return k.removeRulesets(func(id uint32) bool { return id <= k.inherited })
}

func (k *Kernel) removeRulesets(match func(id uint32) bool) error {
	return errors.Join(
		removeWhere(k.egress.Learned, func(key *egressLearnedKey) bool { return match(key.Ruleset) }),
		removeWhere(k.egress.Ports, func(key *egressPortKey) bool { return match(key.Ruleset) }),
		removeWhere(k.egress.Prefixes, func(key *egressPrefixKey) bool { return match(key.Ruleset) }))
}
