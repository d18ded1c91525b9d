package packet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Sender puts whole packets on the network, without ever blocking.
type Sender struct {
	fd4, fd6 int
	mark     []byte // a control message
}

// NewSender opens raw sockets. Packets for a task carry localMark, by which the
// firewall keeps them from connection tracking.
func NewSender(localMark uint32) (*Sender, error) {
	open := func(family int) (int, error) {
		fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_RAW)
		if err == nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 4<<20) // the default works too
		}
		return fd, err
	}
	s := &Sender{mark: make([]byte, unix.CmsgSpace(4))}
	header := (*unix.Cmsghdr)(unsafe.Pointer(&s.mark[0]))
	header.Level, header.Type = unix.SOL_SOCKET, unix.SO_MARK
	header.SetLen(unix.CmsgLen(4))
	binary.NativeEndian.PutUint32(s.mark[unix.CmsgLen(0):], localMark)

	var err error
	if s.fd4, err = open(unix.AF_INET); err != nil {
		return nil, fmt.Errorf("open a raw socket: %w", err)
	}
	if s.fd6, err = open(unix.AF_INET6); err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
		return nil, errors.Join(fmt.Errorf("open a raw IPv6 socket: %w", err), s.Close())
	}
	return s, nil
}

// ToTask delivers a packet to a local socket, as if from its peer. The interface
// matters only to link-local addresses.
func (s *Sender) ToTask(p Packet, ifindex uint32) error { return s.send(p, ifindex, s.mark) }

// ToPeer sends a packet as if from a task's socket.
func (s *Sender) ToPeer(p Packet, ifindex uint32) error {
	// Routing looks at this source rather than the one in the header.
	if from := p.From.Addr(); from.Is4() {
		return s.send(p, ifindex, unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: from.As4()}))
	}
	return s.send(p, ifindex, unix.PktInfo6(&unix.Inet6Pktinfo{Addr: p.From.Addr().As16(), Ifindex: zone(p, ifindex)}))
}

func zone(p Packet, ifindex uint32) uint32 {
	if p.To.Addr().IsLinkLocalUnicast() {
		return ifindex
	}
	return 0
}

func (s *Sender) send(p Packet, ifindex uint32, control []byte) error {
	if to := p.To.Addr(); to.Is4() {
		return unix.Sendmsg(s.fd4, p.Marshal(), control, &unix.SockaddrInet4{Addr: to.As4()}, 0)
	}
	return unix.Sendmsg(s.fd6, p.Marshal(), control, &unix.SockaddrInet6{Addr: p.To.Addr().As16(), ZoneId: zone(p, ifindex)}, 0)
}

// Close closes the sockets.
func (s *Sender) Close() error {
	if s.fd6 > 0 {
		_ = unix.Close(s.fd6)
	}
	return unix.Close(s.fd4)
}
