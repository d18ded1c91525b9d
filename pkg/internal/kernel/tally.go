package kernel

import (
	"errors"

	"github.com/cilium/ebpf"

	"github.com/seamwall/seamwall/pkg/event"
)

// A Tally counts a task's flows with one peer and one verdict.
type Tally struct {
	Task     uint32
	Peer     Peer
	Name     Class
	Verdict  event.Verdict
	Reason   event.Reason
	Overflow bool // the task had too many tallies, so this one has no peer
	Proxied  bool // the address is a proxy's; the name and port are what it was asked for
	Count    uint64
	Bytes    event.Bytes
	Process  *event.Process
}

func (k *Kernel) activeTallies() (*ebpf.Map, error) {
	var id uint32
	if err := k.egress.Tallies.Lookup(uint32(0), &id); err != nil {
		return nil, err
	}
	a, err := k.egress.TalliesA.Info()
	if err != nil {
		return nil, err
	}
	if idOfA, _ := a.ID(); uint32(idOfA) == id {
		return k.egress.TalliesA, nil
	}
	return k.egress.TalliesB, nil
}

// DrainTallies hands over, once each, all tallies that were made before the call.
func (k *Kernel) DrainTallies(visit func(Tally)) error {
	k.tallying.Lock()
	defer k.tallying.Unlock()
	active, err := k.activeTallies()
	if err != nil {
		return err
	}
	idle := k.egress.TalliesA
	if active == idle {
		idle = k.egress.TalliesB
	}
	// The idle map holds something only if a daemon died while draining it.
	if err := drain(idle, visit); err != nil {
		return err
	}
	var first egressTallyKey
	if err := active.NextKey(nil, &first); errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	}
	if err := k.egress.Tallies.Put(uint32(0), idle); err != nil {
		return err
	}
	return drain(active, visit)
}

func drain(m *ebpf.Map, visit func(Tally)) error {
	var cursor ebpf.MapBatchCursor
	keys, values := make([]egressTallyKey, 32), make([]egressTally, 32)
	for {
		n, err := m.BatchLookupAndDelete(&cursor, keys, values, nil)
		for i, key := range keys[:n] {
			// A task's count of its tallies, or one that only names a process for a link's count.
			if key.Reason == 0 || values[i].Count|values[i].Sent|values[i].Received == 0 {
				continue
			}
			verdict := event.Denied
			if allows(key.Reason) {
				verdict = event.Allowed
			} else if key.Audited != 0 {
				verdict = event.Audited
			}
			value := &values[i]
			visit(Tally{
				Task: key.Task, Peer: key.Peer.peer(), Name: Class(key.Name), Verdict: verdict, Reason: fromReason(key.Reason),
				Overflow: key.Overflow != 0, Proxied: key.Proxied != 0, Count: value.Count, Process: value.Process.process(),
				Bytes: event.Bytes{Sent: value.Sent, Received: value.Received},
			})
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// A Notice asks the daemon to end a refused TCP socket or, if it has no cookie,
// to drain the tallies.
type Notice struct {
	Local, Remote Peer
	Cookie        uint64
	Task          uint32
	// MovedFrom, unless it is 0, says instead that a listener asked for that port and is at Local.
	MovedFrom uint16
}

// Notices opens the stream of notices.
func (k *Kernel) Notices() (*Ring[Notice], error) {
	return newRing(k.egress.Notices, func(sample []byte) Notice {
		n, _ := decode[egressNotice](sample)
		return Notice{n.Local.peer(), n.Remote.peer(), n.Cookie, n.Task, uint16(n.MovedFrom)}
	})
}
