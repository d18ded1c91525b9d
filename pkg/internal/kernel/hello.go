package kernel

import (
	"net/netip"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
)

// A Hello is a TCP connection that waits for the daemon: to check its name, or
// to relay its DNS.
type Hello struct {
	Cookie   uint64 // of its socket
	Task     uint32
	Asked    netip.AddrPort // what the program connected to
	FirstSeq uint32
	EndSeq   uint32 // of the bytes that were judged
	Judged   bool

	key   egressHelloKey
	value egressHello
}

// Hello finds a task's connection by its two ends.
func (k *Kernel) Hello(task uint32, local, remote netip.AddrPort) (*Hello, bool) {
	return k.hello(uint64(task), local, remote)
}

// Relayed finds a connection that was redirected to one of the daemon's relays.
func (k *Kernel) Relayed(netnsCookie uint64, local, remote netip.AddrPort) (*Hello, bool) {
	return k.hello(netnsCookie|1<<63, local, remote)
}

func (k *Kernel) hello(scope uint64, local, remote netip.AddrPort) (*Hello, bool) {
	h := &Hello{key: egressHelloKey{Scope: scope, Local: toPeer(local, unix.IPPROTO_TCP), Remote: toPeer(remote, unix.IPPROTO_TCP)}}
	if k.egress.Hellos.Lookup(&h.key, &h.value) != nil {
		return nil, false
	}
	v := &h.value
	h.Cookie, h.Task, h.Asked = v.Cookie, v.Task, v.Asked.peer().AddrPort
	h.FirstSeq, h.EndSeq, h.Judged = v.FirstSeq, v.EndSeq, v.Reason != 0
	return h, true
}

// An Approval lets a connection send what follows the bytes that were judged.
type Approval struct {
	Ruleset *Ruleset
	Name    Class
	Check   Checks
	Bytes   int
	Reason  event.Reason // a refusal only in audit mode
}

// Approve writes an approval, unless the connection has gone.
func (k *Kernel) Approve(h *Hello, a Approval) error {
	v := h.value
	v.EndSeq, v.Ruleset, v.Name, v.Check, v.Reason = v.FirstSeq+uint32(a.Bytes), a.Ruleset.id, uint32(a.Name), uint8(a.Check), toReason(a.Reason)
	return k.egress.Hellos.Update(&h.key, &v, ebpf.UpdateExist)
}

// SetRelay has DNS over TCP of one family redirected to a listener on loopback,
// for as long as the listener is open.
func (k *Kernel) SetRelay(ipv6 bool, listenerFD uintptr) error {
	var family uint32
	if ipv6 {
		family = 1
	}
	return k.egress.Relays.Put(family, uint64(listenerFD))
}

// Owner returns the process that connected a socket, if it is still remembered.
func (k *Kernel) Owner(cookie uint64) *event.Process {
	var process egressProcess
	if k.egress.Owners.Lookup(cookie, &process) != nil {
		return nil
	}
	return process.process()
}
