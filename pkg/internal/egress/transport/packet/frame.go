package packet

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	frameHeader = 14
	paddedFrame = 64 // up to this size, a frame may end in padding
)

// Hardware is the two addresses of an Ethernet frame: its destination, then its source.
type Hardware [12]byte

// Reversed returns the addresses of an answer.
func (h Hardware) Reversed() Hardware { return Hardware(slices.Concat(h[6:], h[:6])) }

// Frame puts an IP packet into a frame.
func (h Hardware) Frame(ip []byte) []byte {
	kind := uint16(unix.ETH_P_IP)
	if ip[0]>>4 == 6 {
		kind = unix.ETH_P_IPV6
	}
	return slices.Concat(be.AppendUint16(h[:], kind), ip)
}

// Unframe returns what a frame carries, without its padding.
func Unframe(frame []byte) (h Hardware, ip []byte) {
	if len(frame) < frameHeader+ip4Header {
		return h, nil
	}
	h, ip = Hardware(frame), frame[frameHeader:]
	if stated := int(be.Uint16(ip[2:])); len(frame) <= paddedFrame && ip[0]>>4 == 4 && stated < len(ip) {
		ip = ip[:stated]
	}
	return h, ip
}

// ProbeFrame returns a frame that nobody would take: it has the EtherType for experiments.
func ProbeFrame() []byte {
	frame := make([]byte, 60)
	frame[0], frame[6] = 2, 2 // addresses of local meaning
	be.PutUint16(frame[12:], unix.ETH_P_802_EX1)
	return frame
}

// Unreachable returns the ICMP error that says that p, which begins with the
// bytes of quote, found its port closed.
func (p *Packet) Unreachable(quote []byte) []byte {
	reply := p.Reply()
	from, to := reply.From.Addr().AsSlice(), reply.To.Addr().AsSlice()
	message, covered := slices.Concat([]byte{3, 3, 0, 0, 0, 0, 0, 0}, quote), [][]byte{}
	if reply.Protocol = unix.IPPROTO_ICMP; reply.From.Addr().Is6() {
		reply.Protocol, message[0], message[1] = unix.IPPROTO_ICMPV6, 1, 4
		covered = [][]byte{from, to, be.AppendUint16([]byte{0, reply.Protocol}, uint16(len(message)))}
	}
	be.PutUint16(message[2:], checksum(append(covered, message)...))
	return reply.withHeader(message)
}

// A FrameSender puts frames on links, without ever blocking.
type FrameSender struct{ file *os.File }

// NewFrameSender opens a packet socket that receives nothing.
func NewFrameSender() (*FrameSender, error) {
	file, err := openRaw(unix.AF_PACKET, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	return &FrameSender{file}, nil
}

// Send sends a frame with a packet mark.
func (s *FrameSender) Send(ifindex int, mark uint32, frame []byte) error {
	return sendmsg(s.file, frame, markMessage(mark), &unix.SockaddrLinklayer{Ifindex: ifindex, Protocol: binary.NativeEndian.Uint16(frame[12:])})
}

// Close closes the socket.
func (s *FrameSender) Close() error { return s.file.Close() }
