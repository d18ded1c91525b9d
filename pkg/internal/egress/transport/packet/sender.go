package packet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Sender puts whole packets on the network, without ever blocking.
type Sender struct {
	ip4, ip6 *os.File // ip6 is nil without IPv6
	mark     []byte   // a control message
}

func openRaw(family, protocol int) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, err
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 4<<20) // the default works too
	return os.NewFile(uintptr(fd), "raw socket"), nil
}

// sendmsg is safe beside Close, unlike a call with the descriptor's number.
func sendmsg(socket *os.File, data, control []byte, to unix.Sockaddr) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = unix.Sendmsg(int(fd), data, control, to, unix.MSG_DONTWAIT) })
	return errors.Join(closed, err)
}

func markMessage(mark uint32) []byte {
	message := make([]byte, unix.CmsgSpace(4))
	header := (*unix.Cmsghdr)(unsafe.Pointer(&message[0]))
	header.Level, header.Type = unix.SOL_SOCKET, unix.SO_MARK
	header.SetLen(unix.CmsgLen(4))
	binary.NativeEndian.PutUint32(message[unix.CmsgLen(0):], mark)
	return message
}

// NewSender opens raw sockets. Packets for a task carry localMark, by which the
// firewall keeps them from connection tracking.
func NewSender(localMark uint32) (s *Sender, err error) {
	s = &Sender{mark: markMessage(localMark)}
	if s.ip4, err = openRaw(unix.AF_INET, unix.IPPROTO_RAW); err != nil {
		return nil, fmt.Errorf("open a raw socket: %w", err)
	}
	if s.ip6, err = openRaw(unix.AF_INET6, unix.IPPROTO_RAW); err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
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
		return sendmsg(s.ip4, p.Marshal(), control, &unix.SockaddrInet4{Addr: to.As4()})
	}
	return sendmsg(s.ip6, p.Marshal(), control, &unix.SockaddrInet6{Addr: p.To.Addr().As16(), ZoneId: zone(p, ifindex)})
}

// Close closes the sockets.
func (s *Sender) Close() error {
	_ = s.ip6.Close() // there may be none
	return s.ip4.Close()
}
