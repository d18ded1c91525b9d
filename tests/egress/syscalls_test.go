package egress

import (
	"encoding/binary"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

var native = binary.NativeEndian

func rawSockaddr(to unix.Sockaddr) []byte {
	if v4, ok := to.(*unix.SockaddrInet4); ok {
		head := binary.BigEndian.AppendUint16(native.AppendUint16(nil, unix.AF_INET), uint16(v4.Port))
		return append(append(head, v4.Addr[:]...), make([]byte, 8)...)
	}
	v6 := to.(*unix.SockaddrInet6)
	head := binary.BigEndian.AppendUint16(native.AppendUint16(nil, unix.AF_INET6), uint16(v6.Port))
	return append(append(append(head, 0, 0, 0, 0), v6.Addr[:]...), 0, 0, 0, 0)
}

func sendmmsg(fd int, to unix.Sockaddr) error {
	name := rawSockaddr(to)
	message := struct {
		header unix.Msghdr
		sent   uint64
	}{header: unix.Msghdr{Name: &name[0], Namelen: uint32(len(name)), Iov: &unix.Iovec{Base: &payload[0], Len: uint64(len(payload))}, Iovlen: 1}}
	if _, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), 1, 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// uringConnect submits one IORING_OP_CONNECT to a ring of one entry.
func uringConnect(fd int, to unix.Sockaddr) error {
	const (
		opConnect, async, getEvents = 16, 1 << 4, 1
		entriesOffset               = 0x10000000
		sqTail, cqTail, cqes        = 11, 21, 25 // in struct io_uring_params, as 32-bit words
	)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var params [30]uint32
	ring, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ring))
	queues, err := unix.Mmap(int(ring), 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	entry, err := unix.Mmap(int(ring), entriesOffset, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	defer func() { _, _ = unix.Munmap(queues), unix.Munmap(entry) }()

	name := entry[1024:]
	size := copy(name, rawSockaddr(to))
	entry[0], entry[1] = opConnect, async
	native.PutUint32(entry[4:], uint32(fd))
	native.PutUint64(entry[8:], uint64(size))
	native.PutUint64(entry[16:], uint64(uintptr(unsafe.Pointer(&name[0]))))
	native.PutUint32(queues[params[sqTail]:], 1)
	for native.Uint32(queues[params[cqTail]:]) == 0 {
		if _, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, ring, 1, 1, getEvents, 0, 0); errno != 0 && errno != unix.EINTR {
			return errno
		}
	}
	if result := int32(native.Uint32(queues[params[cqes]+8:])); result < 0 {
		return unix.Errno(-result)
	}
	return nil
}
