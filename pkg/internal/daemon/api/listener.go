package api

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

// listen opens the socket to root and to a group, unless that is -1.
func listen(l layout.Layout, group int) (listener *net.UnixListener, err error) {
	_ = os.Remove(l.Socket()) // the lock says that its daemon is gone
	err = l.WithSocket(func(path string) error {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // the path may have been a descriptor's
	// Each caller is vetted too, so the moment before this lets nobody in.
	if err = os.Chmod(l.Socket(), 0o600); group >= 0 {
		var dir unix.Stat_t
		if err = errors.Join(err, unix.Stat(l.Run, &dir)); dir.Mode&0o001 == 0 {
			err = errors.Join(err, os.Chown(l.Run, -1, group), unix.Chmod(l.Run, dir.Mode&0o7707|0o010))
		}
		err = errors.Join(err, os.Chown(l.Socket(), -1, group), os.Chmod(l.Socket(), 0o660))
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// A fairListener keeps users from taking the descriptors that root and the tasks need.
type fairListener struct {
	*net.UnixListener
	perUser, inAll int

	mu   sync.Mutex
	open map[uint32]int
	sum  int
}

func newFairListener(l *net.UnixListener) (*fairListener, error) {
	var files unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	inAll := int(min(files.Cur/8, 32768))
	return &fairListener{UnixListener: l, perUser: inAll / 4, inAll: inAll, open: map[uint32]int{}}, err
}

// A conn knows who made it.
type conn struct {
	*net.UnixConn
	peer   *unix.Ucred
	closed func()
}

func (c *conn) Close() error {
	c.closed()
	return c.UnixConn.Close()
}

func (c *conn) control(use func(fd int) error) (err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	failed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(failed, err)
}

func (l *fairListener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		c := &conn{UnixConn: accepted}
		err = c.control(func(fd int) (err error) {
			c.peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
			return err
		})
		if err == nil && l.count(c.peer.Uid, 1) {
			c.closed = sync.OnceFunc(func() { l.count(c.peer.Uid, -1) })
			return c, nil
		}
		body := fmt.Sprintf(`{"error":"too many connections to the API are open (a user may have %d, and all users %d)"}`, l.perUser, l.inAll)
		_ = accepted.SetDeadline(time.Now().Add(time.Millisecond)) // it is closed either way
		fmt.Fprintf(accepted, "HTTP/1.1 429 Too Many Requests\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		_ = accepted.Close()
	}
}

// count reports whether a user has room for the change. Root always has.
func (l *fairListener) count(uid uint32, change int) bool {
	if uid == 0 {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open[uid]+change > l.perUser || l.sum+change > l.inAll {
		return false
	}
	l.sum += change
	if l.open[uid] += change; l.open[uid] == 0 {
		delete(l.open, uid)
	}
	return true
}
