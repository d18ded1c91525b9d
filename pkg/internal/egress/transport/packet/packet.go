// Package packet reads and writes the IP packets that the daemon handles itself.
package packet

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// TCP flags.
const (
	FIN = 0x01
	SYN = 0x02
	RST = 0x04
	PSH = 0x08
	ACK = 0x10
)

const (
	ip4Header       = 20
	ip6Header       = 40
	udpHeader       = 8
	tcpHeader       = 20
	timestampOption = 8
)

var be = binary.BigEndian

// A Packet is a TCP segment or a UDP datagram.
type Packet struct {
	From, To netip.AddrPort
	Protocol uint8
	Payload  []byte

	// For TCP only.
	Seq, Ack   uint32
	Flags      uint8
	Window     uint16
	Timestamps []byte // the option's 8 bytes, or nil
}

// Parse reads plain TCP or UDP. It does not know IP options, extension headers
// or fragments. The result points into b.
func Parse(b []byte) (p Packet, ok bool) {
	var from, to netip.Addr
	switch {
	case len(b) >= ip4Header && b[0] == 0x45 && be.Uint16(b[6:])&0x3fff == 0:
		from, to = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
		p.Protocol, b = b[9], b[ip4Header:]
	case len(b) >= ip6Header && b[0]>>4 == 6:
		from, to = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
		p.Protocol, b = b[6], b[ip6Header:]
	default:
		return p, false
	}

	switch {
	case p.Protocol == unix.IPPROTO_UDP && len(b) >= udpHeader:
		p.Payload = b[udpHeader:]
	case p.Protocol == unix.IPPROTO_TCP && len(b) >= tcpHeader:
		size := int(b[12]>>4) * 4
		if size < tcpHeader || size > len(b) {
			return p, false
		}
		p.Seq, p.Ack, p.Flags, p.Window = be.Uint32(b[4:]), be.Uint32(b[8:]), b[13], be.Uint16(b[14:])
		p.Timestamps, p.Payload = findTimestamps(b[tcpHeader:size]), b[size:]
	default:
		return p, false
	}
	p.From, p.To = netip.AddrPortFrom(from, be.Uint16(b)), netip.AddrPortFrom(to, be.Uint16(b[2:]))
	return p, true
}

func findTimestamps(options []byte) []byte {
	for len(options) >= 10 && options[0] != 0 {
		size := int(options[1])
		switch {
		case options[0] == 1:
			size = 1
		case options[0] == timestampOption && size == 10:
			return options[2:10]
		case size < 2 || size > len(options):
			return nil
		}
		options = options[size:]
	}
	return nil
}

// Reply returns an empty packet that the sender of p would take as the next from its peer.
func (p *Packet) Reply() Packet {
	return Packet{From: p.To, To: p.From, Protocol: p.Protocol, Seq: p.Ack}
}

// Marshal returns the packet with its IP header and checksums.
func (p *Packet) Marshal() []byte {
	from, to := p.From.Addr().AsSlice(), p.To.Addr().AsSlice()
	segment := be.AppendUint16(be.AppendUint16(make([]byte, 0, 32+len(p.Payload)), p.From.Port()), p.To.Port())
	checksumAt := 6
	if p.Protocol == unix.IPPROTO_UDP {
		segment = append(be.AppendUint16(segment, uint16(udpHeader+len(p.Payload))), 0, 0)
	} else {
		checksumAt = 16
		segment = be.AppendUint32(be.AppendUint32(segment, p.Seq), p.Ack)
		segment = append(be.AppendUint16(append(segment, 0, p.Flags), p.Window), 0, 0, 0, 0)
		if p.Timestamps != nil {
			segment = append(append(segment, 1, 1, timestampOption, 10), p.Timestamps...)
		}
		segment[12] = byte(len(segment)/4) << 4
	}
	segment = append(segment, p.Payload...)
	size := uint16(len(segment))
	sum := checksum(from, to, be.AppendUint16([]byte{0, p.Protocol}, size), segment)
	if sum == 0 {
		sum = 0xffff // in UDP, 0 would mean no checksum
	}
	be.PutUint16(segment[checksumAt:], sum)
	return p.withHeader(segment)
}

func (p *Packet) withHeader(segment []byte) []byte {
	const hopLimit = 64
	from, to, size := p.From.Addr().AsSlice(), p.To.Addr().AsSlice(), uint16(len(segment))
	if p.From.Addr().Is6() {
		header := append(be.AppendUint16([]byte{0x60, 0, 0, 0}, size), p.Protocol, hopLimit)
		return append(append(append(header, from...), to...), segment...)
	}
	header := append(be.AppendUint16([]byte{0x45, 0}, ip4Header+size), 0, 0, 0, 0, hopLimit, p.Protocol, 0, 0)
	header = append(append(header, from...), to...)
	be.PutUint16(header[10:], checksum(header))
	return append(header, segment...)
}

// checksum is the Internet checksum. Only the last part may have an odd length.
func checksum(parts ...[]byte) uint16 {
	var sum uint64
	for _, b := range parts {
		for ; len(b) >= 2; b = b[2:] {
			sum += uint64(be.Uint16(b))
		}
		if len(b) == 1 {
			sum += uint64(b[0]) << 8
		}
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
