// Package sockdiag finds and ends other processes' sockets.
package sockdiag

import (
	"encoding/binary"
	"errors"
	"math"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Conn is a connection to the kernel's socket tables. It is safe for concurrent use.
type Conn struct{ conn *netlink.Conn }

// Open connects to the tables of the caller's network namespace.
func Open() (*Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	return &Conn{conn}, err
}

// Close closes the connection.
func (c *Conn) Close() error { return c.conn.Close() }

// UDPCookie returns the cookie of the socket that sends from local to remote.
func (c *Conn) UDPCookie(local, remote netip.AddrPort, ifindex uint32) (uint64, error) {
	const cookieAt = 44 // in struct inet_diag_msg
	// For UDP, the kernel takes the two ends the other way round.
	replies, err := c.conn.Execute(request(unix.SOCK_DIAG_BY_FAMILY, 0, unix.IPPROTO_UDP, remote, local, ifindex, math.MaxUint64))
	if err != nil {
		return 0, err
	}
	if len(replies) == 0 || len(replies[0].Data) < cookieAt+8 {
		return 0, errors.New("short reply from sock_diag")
	}
	return binary.NativeEndian.Uint64(replies[0].Data[cookieAt:]), nil
}

// AbortTCP resets a connection. Its program gets ECONNABORTED.
func (c *Conn) AbortTCP(local, remote netip.AddrPort, cookie uint64) error {
	_, err := c.conn.Execute(request(unix.SOCK_DESTROY, netlink.Acknowledge, unix.IPPROTO_TCP, local, remote, 0, cookie))
	return err
}

// request encodes a struct inet_diag_req_v2.
func request(kind netlink.HeaderType, flags netlink.HeaderFlags, protocol uint8, src, dst netip.AddrPort, ifindex uint32, cookie uint64) netlink.Message {
	data := make([]byte, 56)
	data[0], data[1] = unix.AF_INET6, protocol
	if dst.Addr().Is4() {
		data[0] = unix.AF_INET
	}
	binary.NativeEndian.PutUint32(data[4:], math.MaxUint32) // every state
	binary.BigEndian.PutUint16(data[8:], src.Port())
	binary.BigEndian.PutUint16(data[10:], dst.Port())
	copy(data[12:28], src.Addr().AsSlice())
	copy(data[28:44], dst.Addr().AsSlice())
	binary.NativeEndian.PutUint32(data[44:], ifindex)
	binary.NativeEndian.PutUint64(data[48:], cookie)
	return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: data}
}

// dump visits every TCP and UDP socket, with the attributes that follow its struct inet_diag_msg.
func (c *Conn) dump(asked []byte, visit func(message []byte, a netlink.Attribute)) error {
	const attributesAt = 72
	for _, protocol := range []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		for _, everywhere := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
			anyone := netip.AddrPortFrom(everywhere, 0)
			all := request(unix.SOCK_DIAG_BY_FAMILY, netlink.Dump, protocol, anyone, anyone, 0, math.MaxUint64)
			all.Data = append(all.Data, asked...)
			replies, err := c.conn.Execute(all)
			if err != nil {
				return err
			}
			for _, reply := range replies {
				attributes, _ := netlink.UnmarshalAttributes(reply.Data[min(attributesAt, len(reply.Data)):])
				for _, a := range attributes {
					visit(reply.Data, a)
				}
			}
		}
	}
	return nil
}

// Storages visits what a BPF socket-storage map holds for each TCP and UDP socket.
func (c *Conn) Storages(mapFD int, visit func(value []byte)) error {
	const askStorages, askMap, storagesAttribute, storageAttribute, valueAttribute = 2, 1, 20, 1, 3
	encoder := netlink.NewAttributeEncoder()
	encoder.Nested(askStorages, func(maps *netlink.AttributeEncoder) error {
		maps.Uint32(askMap, uint32(mapFD))
		return nil
	})
	asked, err := encoder.Encode()
	if err != nil {
		return err
	}
	within := func(nest []byte, kind uint16) []byte {
		attributes, _ := netlink.UnmarshalAttributes(nest) // the kernel's are sound
		for _, a := range attributes {
			if a.Type&^netlink.Nested == kind {
				return a.Data
			}
		}
		return nil
	}
	return c.dump(asked, func(_ []byte, a netlink.Attribute) {
		if a.Type&^netlink.Nested == storagesAttribute {
			visit(within(within(a.Data, storageAttribute), valueAttribute))
		}
	})
}

// Cgroups returns the id of the cgroup that made each TCP and UDP socket, by its inode.
func (c *Conn) Cgroups() (map[uint32]uint64, error) {
	const inodeAt, cgroupAttribute = 68, 21
	cgroups := map[uint32]uint64{}
	return cgroups, c.dump(nil, func(message []byte, a netlink.Attribute) {
		if a.Type == cgroupAttribute && len(a.Data) == 8 {
			cgroups[binary.NativeEndian.Uint32(message[inodeAt:])] = binary.NativeEndian.Uint64(a.Data)
		}
	})
}
