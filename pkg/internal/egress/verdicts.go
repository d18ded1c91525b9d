package egress

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/florianl/go-nfqueue/v2"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/egress/transport/packet"
)

// A fate is what becomes of a queued packet. One that is never given any stays refused.
type fate int

const (
	dropped     fate = iota
	droppedSoon      // nothing waits for that, so several go in one call
	left             // to BPF, which has the last word
)

func fateOf(p packet.Packet, taken bool) fate {
	switch {
	case !taken:
		return left
	case p.Protocol == unix.IPPROTO_UDP:
		return droppedSoon
	}
	return dropped
}

// A socket is charged for its queued packets, so few wait, and not for long.
const maxUndropped, dropWithin = 32, 5 * time.Millisecond

type verdicts struct {
	queue  *nfqueue.Nfqueue
	number uint16

	mu    sync.Mutex
	drops []netlink.Message
}

func (v *verdicts) give(id uint32, f fate) {
	switch f {
	case left:
		_ = v.queue.SetVerdict(id, nfqueue.NfAccept)
	case dropped:
		_ = v.queue.SetVerdict(id, nfqueue.NfDrop)
	case droppedSoon:
		v.mu.Lock()
		v.drops = append(v.drops, v.drop(id))
		waiting := len(v.drops)
		if v.mu.Unlock(); waiting == 1 {
			time.AfterFunc(dropWithin, v.flush)
		} else if waiting >= maxUndropped {
			v.flush()
		}
	}
}

// drop is the library's message. Its own batch gives one verdict to all earlier packets, which other queues may hold.
func (v *verdicts) drop(id uint32) netlink.Message {
	const msgVerdict, attrVerdict, attrSize = 1, 2, 12
	data := binary.BigEndian.AppendUint16(append(make([]byte, 0, 16), unix.AF_UNSPEC, unix.NFNETLINK_V0), v.number)
	data = binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(data, attrSize), attrVerdict)
	data = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(data, nfqueue.NfDrop), id)
	return netlink.Message{Header: netlink.Header{Type: unix.NFNL_SUBSYS_QUEUE<<8 | msgVerdict, Flags: netlink.Request}, Data: data}
}

func (v *verdicts) flush() {
	v.mu.Lock()
	drops := v.drops
	v.drops = nil
	if v.mu.Unlock(); len(drops) > 0 {
		_, _ = v.queue.Con.SendMessages(drops) // closing the queue drops them too
	}
}
