package egress

import (
	"context"
	"errors"
	"hash/crc32"
	"net"
	"slices"

	"github.com/florianl/go-nfqueue/v2"

	"github.com/seamwall/seamwall/pkg/internal/egress/transport/firewall"
	"github.com/seamwall/seamwall/pkg/internal/egress/transport/packet"
	"github.com/seamwall/seamwall/pkg/internal/egress/transport/sockdiag"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// A namespace is a network namespace in which the daemon serves tasks' sockets: it
// has a firewall table there, a queue and relays. What crosses a guarded link needs none.
type namespace struct {
	engine *Engine
	ns     *network.Namespace
	cookie uint64
	users  int // guards; changed with the engine's opening held

	ctx     context.Context
	stop    context.CancelFunc
	sockets *sockdiag.Conn

	// These are nil where names cannot be checked.
	sender   *packet.Sender
	firewall *firewall.Firewall
	relays   []*net.TCPListener
	queue    *nfqueue.Nfqueue
}

func (e *Engine) newNamespace(ns *network.Namespace) (*namespace, error) {
	s := &namespace{engine: e, ns: ns}
	s.ctx, s.stop = context.WithCancel(e.ctx)
	cookie, err := ns.Cookie()
	if s.cookie = cookie; err == nil {
		err = ns.Do(func() (err error) {
			s.sockets, err = sockdiag.Open()
			return err
		})
	}
	return s, err
}

func (s *namespace) serveNames(members []firewall.Member) error {
	return s.ns.Do(func() (err error) {
		if s.sender, err = packet.NewSender(firewall.LocalMark); err != nil {
			return err
		}
		if err := s.startRelays(); err != nil {
			return err
		}
		queue, err := s.startQueue(uint16(crc32.ChecksumIEEE([]byte(s.engine.table))))
		if err != nil {
			return err
		}
		s.firewall, err = firewall.Install(firewall.Options{
			Name: s.engine.table, Netns: s.ns.FD(), Queue: queue, SteerMark: kernel.SteerMark, OverShare: kernel.OverShare,
		}, members)
		return err
	})
}

// showHeartbeat is for home.
func (s *namespace) showHeartbeat() error {
	if len(s.relays) == 0 {
		return nil
	}
	return withFD(s.relays[0], s.engine.kernel.SetHeartbeat)
}

func (s *namespace) stopServing() (err error) {
	s.stop()
	for _, l := range s.relays {
		err = errors.Join(err, l.Close())
	}
	if s.queue != nil {
		err = errors.Join(err, s.queue.Close())
	}
	return err
}

func (s *namespace) close() error {
	err := s.sockets.Close()
	if s.firewall != nil {
		err = errors.Join(err, s.firewall.Close())
	}
	if s.sender != nil {
		err = errors.Join(err, s.sender.Close())
	}
	if !network.IsHome(s.ns.Inode) {
		s.ns.Close()
	}
	return err
}

// AddNamespace serves the task's sockets in another namespace, which it takes over.
func (g *Guard) AddNamespace(ns *network.Namespace) error {
	e := g.engine
	e.opening.Lock()
	defer e.opening.Unlock()
	s, err := e.newNamespace(ns)
	if err != nil {
		ns.Close()
		return err
	}
	if open := e.namespaces[s.cookie]; open != nil {
		err, s = errors.Join(s.stopServing(), s.close()), open
	} else if err := s.serveNames(nil); err != nil {
		return errors.Join(err, s.stopServing(), s.close())
	}
	e.mu.Lock()
	e.namespaces[s.cookie] = s
	e.mu.Unlock()
	g.mu.Lock()
	if !slices.Contains(g.namespaces, s) {
		g.namespaces = append(g.namespaces, s)
		s.users++
	}
	g.mu.Unlock()
	return errors.Join(err, g.steer())
}

// LeaveNamespaces stops serving the task in other namespaces, which serving keeps in existence.
func (g *Guard) LeaveNamespaces() (err error) {
	e := g.engine
	e.opening.Lock()
	defer e.opening.Unlock()
	members := g.members()
	g.mu.Lock()
	namespaces := g.namespaces
	g.namespaces = nil
	g.mu.Unlock()
	for _, s := range namespaces {
		if s.users--; s.users > 0 {
			for _, m := range members {
				err = errors.Join(err, s.firewall.Delete(m))
			}
			continue
		}
		e.mu.Lock()
		delete(e.namespaces, s.cookie)
		e.mu.Unlock()
		// Closing a queue waits for the kernel, which nothing else need do.
		err = errors.Join(err, s.firewall.Remove())
		e.workers.Go(func() { logError("leave a namespace", errors.Join(s.stopServing(), s.close())) })
	}
	return err
}

// servedIn returns the namespaces in which the task's sockets are served, home first.
func (g *Guard) servedIn() (all []*namespace) {
	if home := g.engine.home.Load(); home != nil {
		all = append(all, home)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return append(all, g.namespaces...)
}

// firewalls returns the tables that the task's cgroups belong in.
func (g *Guard) firewalls() (all []*firewall.Firewall) {
	for _, s := range g.servedIn() {
		if s.firewall != nil {
			all = append(all, s.firewall)
		}
	}
	return all
}

func (g *Guard) steer() (err error) {
	members := g.members()
	for _, fw := range g.firewalls() {
		for _, m := range members {
			err = errors.Join(err, fw.Set(m))
		}
	}
	return err
}
