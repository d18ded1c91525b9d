package harness

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
)

// A Witness sees every packet that arrives at the far end, below its firewall
// and whether or not anything listens.
type Witness struct {
	t       testing.TB
	fd      int
	packets [][]byte
}

// Watch starts a witness.
func Watch(t testing.TB) *Witness {
	t.Helper()
	return WatchLink(t, Bed.InFar, "far")
}

// WatchLink starts a witness on a link of another namespace, in which in calls its argument.
func WatchLink(t testing.TB, in func(func() error) error, name string) *Witness {
	t.Helper()
	w := &Witness{t: t}
	Must(t, in(func() error {
		link, err := net.InterfaceByName(name)
		if err != nil {
			return err
		}
		if w.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		all := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		return errors.Join(
			unix.SetsockoptInt(w.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 128<<20),
			unix.SetsockoptInt(w.fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
			unix.Bind(w.fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: link.Index}))
	}))
	t.Cleanup(func() { _ = unix.Close(w.fd) })
	return w
}

func (w *Witness) any(match func(packet []byte) bool) bool {
	w.t.Helper()
	for buffer := make([]byte, 1<<16); ; {
		n, err := unix.Read(w.fd, buffer)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		Must(w.t, err)
		if !isNodesError(buffer[:n]) {
			w.packets = append(w.packets, bytes.Clone(buffer[:n]))
		}
	}
	if stats, err := unix.GetsockoptTpacketStats(w.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS); err != nil || stats.Drops > 0 {
		w.t.Fatalf("the witness missed packets: %v %v", stats, err)
	}
	for _, packet := range w.packets {
		if match(packet) {
			return true
		}
	}
	return false
}

// Forget drops the packets that have been looked at.
func (w *Witness) Forget() { w.packets = nil }

// Saw reports whether any packet held the text, in any case.
func (w *Witness) Saw(text string) bool {
	w.t.Helper()
	return w.any(func(packet []byte) bool { return bytes.Contains(bytes.ToLower(packet), bytes.ToLower([]byte(text))) })
}

// SawTo reports whether any packet was for an address and, unless it is 0, a port.
func (w *Witness) SawTo(address string, port int) bool {
	w.t.Helper()
	want := netip.MustParseAddr(address).AsSlice()
	return w.any(func(packet []byte) bool {
		if version := packet[0] >> 4; version != 4 && version != 6 {
			return false
		}
		to, rest := packet[16:20], packet[packet[0]&0xf*4:]
		if packet[0]>>4 == 6 {
			to, rest = packet[24:40], packet[40:]
		}
		return bytes.Equal(to, want) && (port == 0 || len(rest) >= 4 && int(binary.BigEndian.Uint16(rest[2:])) == port)
	})
}

// isNodesError is true of what the near namespace says when a server writes to an earlier test's sandbox.
func isNodesError(packet []byte) bool {
	if len(packet) > 40 && packet[0]>>4 == 6 {
		return packet[6] == unix.IPPROTO_ICMPV6 && packet[40] == 1 && net.IP(packet[8:24]).String() == bed.V6.Node
	}
	return len(packet) > 20 && packet[0] == 0x45 && packet[9] == unix.IPPROTO_ICMP && packet[20] == 3 && net.IP(packet[12:16]).String() == bed.V4.Node
}
