// Probe is the command that tests run inside a task.
package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func main() {
	err := errors.New("usage: probe sockets | connect ADDRESS | lookup NAME | try URL... | hold ALLOWED DENIED FILE | bench | obey FILE | flip FILE TEXT... | uring FILE TEXT | unix KIND ADDRESS | churn COUNT | cost WORK COUNT")
	switch args := append(os.Args[1:], "", ""); args[0] {
	case "sockets":
		err = serveSockets()
	case "connect":
		err = connectAndClose(netip.MustParseAddrPort(args[1]))
	case "lookup":
		var addrs []string
		addrs, err = net.LookupHost(args[1])
		fmt.Println(addrs)
	case "try":
		try(os.Args[2:])
		return
	case "hold":
		err = hold(args[1], args[2], args[3])
	case "bench":
		err = bench()
	case "obey":
		err = obey(args[1])
	case "flip":
		err = flip(args[1], os.Args[3:])
	case "uring":
		err = writeByUring(args[1], args[2])
	case "unix":
		err = sendUnix(args[1], args[2])
	case "cost":
		err = cost(args[1], args[2])
	case "churn":
		err = churn(args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// serveSockets answers each request on standard input with a new socket, or an errno.
func serveSockets() error {
	for errno, rights := byte(0), []byte(nil); ; {
		if err := unix.Sendmsg(0, []byte{errno}, rights, nil, 0); err != nil {
			return err
		}
		if rights != nil {
			_ = unix.Close(int(binary.NativeEndian.Uint32(rights[unix.CmsgLen(0):])))
		}
		var request [3]int32
		if err := binary.Read(os.Stdin, binary.NativeEndian, &request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		fd, err := unix.Socket(int(request[0]), int(request[1]), int(request[2]))
		errno, rights = 0, unix.UnixRights(fd)
		if code := unix.Errno(0); errors.As(err, &code) {
			errno, rights = byte(code), nil
		}
	}
}

func connectAndClose(to netip.AddrPort) error {
	family, addr := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())})
	if to.Addr().Is4() {
		family, addr = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	for err = unix.Connect(fd, addr); errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, addr)
	}
	return errors.Join(err, unix.Close(fd))
}

// bench reads lines of "work address count", and prints the nanoseconds that each took.
func bench() error {
	for input := bufio.NewReader(os.Stdin); ; {
		var name, address string
		var count int
		if _, err := fmt.Fscanln(input, &name, &address, &count); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		step, err := prepare(name, address)
		start := time.Now()
		for i := 0; i < count && err == nil; i++ {
			err = step()
		}
		if err != nil {
			return err
		}
		fmt.Println(time.Since(start).Nanoseconds())
	}
}
