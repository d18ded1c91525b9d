package egress

import (
	"errors"
	"net/netip"

	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// Learn acts as if the task had just resolved a name to an address.
func (g *Guard) Learn(name string, addr netip.Addr) error {
	const ttl = 60
	return g.learn([]string{name}, findings{addrs: map[netip.Addr]uint32{addr: ttl}})
}

// canLearn is called with learning held.
func (g *Guard) canLearn(r *rules) bool { return !g.isRemoved() && !r.set.IsShared() }

// learn puts an answer into the kernel, and makes room there if it must.
func (g *Guard) learn(heads []string, found findings) error {
	err := g.tryToLearn(heads, found)
	for tries := 0; kernel.IsFull(err) && tries < 3; tries++ {
		g.engine.makeRoom(max(forgetAtOnce, len(heads)*(len(found.addrs)+len(found.aliases)+1)))
		err = g.tryToLearn(heads, found)
	}
	return err
}

func (g *Guard) tryToLearn(heads []string, found findings) error {
	g.learning.Lock()
	defer g.learning.Unlock()
	defer g.names.count()
	r, now, grace := g.current.Load(), kernel.NowSeconds(), g.engine.grace
	if !g.canLearn(r) {
		return nil
	}
	for _, head := range heads {
		n, err := g.names.intern(r, head)
		for addr, ttl := range found.addrs {
			if expires := now + min(ttl, maxTTL) + grace; err == nil {
				err = g.names.learn(r, n, addr, expires, expires-grace/10)
			}
		}
		for text, ttl := range found.aliases {
			if expires := now + min(ttl, maxTTL) + grace; err == nil {
				err = g.names.learnAlias(n, text, expires, expires-grace/10)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// namesInUse returns the ids of the names under which the task has flows open.
func (g *Guard) namesInUse() (map[uint32]bool, error) {
	var readers []kernel.FlowReader
	for _, s := range g.servedIn() {
		readers = append(readers, s.sockets.Storages)
	}
	ids := map[uint32]bool{}
	note := func(class kernel.Class) { ids[nameID(class)] = true }
	err := g.engine.kernel.NamesOfSockets(g.key, readers, note)
	if len(g.guarded()) > 0 {
		err = errors.Join(err, g.engine.links.Load().NamesOfFlows(g.key, note))
	}
	return ids, err
}
