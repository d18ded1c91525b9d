// Package answerer is the server's end of a TCP connection from a task, for
// short exchanges over a link that seldom loses anything. It has no options, and
// takes segments only in order.
package answerer

import (
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/egress/transport/packet"
)

const (
	window      = 32 << 10
	maxUnread   = 128 << 10
	segmentSize = 1200 // which fits any link
	resendAfter = 200 * time.Millisecond
)

// A Conn is safe for one reader or writer at a time, beside Receive and Close.
type Conn struct {
	send    func(packet.Packet)
	changed chan struct{}

	mu       sync.Mutex
	head     packet.Packet // of every segment to the task
	syn      uint32        // the sequence number of the task's SYN
	acked    uint32        // the task has all before this
	unacked  int
	room     int // the task's window
	unread   []byte
	finished bool // the task has no more to say
	closed   bool
	deadline time.Time
}

// Accept answers a SYN.
func Accept(syn packet.Packet, send func(packet.Packet)) *Conn {
	c := &Conn{send: send, changed: make(chan struct{}, 1), head: syn.Reply(), syn: syn.Seq, acked: rand.Uint32(), room: int(syn.Window)}
	c.head.Ack, c.head.Window = syn.Seq+1, window
	c.emit(packet.SYN, c.acked-1, nil)
	return c
}

// Refuse answers a segment of no connection.
func Refuse(p packet.Packet, send func(packet.Packet)) {
	reply := p.Reply()
	switch reply.Ack = p.Seq + 1; {
	case p.Flags&packet.RST != 0:
		return
	case p.Flags&packet.SYN != 0:
		reply.Flags = packet.RST | packet.ACK
	case len(p.Payload) > 0:
		reply.Flags = packet.RST
	case p.Flags&packet.FIN != 0: // its connection closed first at this end
		reply.Flags = packet.ACK
	default:
		return
	}
	send(reply)
}

func (c *Conn) emit(flags uint8, seq uint32, payload []byte) {
	p := c.head
	p.Flags, p.Seq, p.Payload = flags|packet.ACK, seq, payload
	c.send(p)
}

func (c *Conn) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// Receive takes a segment, and reports whether it belongs to this connection.
func (c *Conn) Receive(p packet.Packet) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.wake()
	isSYN := p.Flags&packet.SYN != 0
	switch {
	case c.closed, p.Flags&packet.RST != 0, isSYN && p.Seq != c.syn:
		c.closed = true
		return false
	case isSYN:
		c.emit(packet.SYN, c.acked-1, nil)
		return true
	}
	if fresh := p.Ack - c.acked; p.Flags&packet.ACK != 0 && fresh <= uint32(c.unacked) {
		c.acked, c.unacked, c.room = p.Ack, c.unacked-int(fresh), int(p.Window)
	}
	if known := c.head.Ack - p.Seq; known <= uint32(len(p.Payload)) && !c.finished && len(c.unread) < maxUnread {
		c.unread = append(c.unread, p.Payload[known:]...)
		c.head.Ack = p.Seq + uint32(len(p.Payload))
		if c.finished = p.Flags&packet.FIN != 0; c.finished {
			c.head.Ack++
		}
	}
	if len(p.Payload) > 0 || p.Flags&packet.FIN != 0 {
		c.emit(0, c.acked+uint32(c.unacked), nil)
	}
	return true
}

// wait unlocks until something has changed, which it reports, or a while has passed.
func (c *Conn) wait(while time.Duration) (changed bool, err error) {
	left := time.Until(c.deadline)
	if c.closed {
		return false, net.ErrClosed
	} else if left <= 0 {
		return false, os.ErrDeadlineExceeded
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-c.changed:
		return true, nil
	case <-time.After(min(while, left)):
		return false, nil
	}
}

// SetDeadline bounds Read and Write. It must be called before either.
func (c *Conn) SetDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = t
	return nil
}

func (c *Conn) Read(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.unread) == 0 {
		if c.finished {
			return 0, io.EOF
		} else if _, err := c.wait(time.Hour); err != nil {
			return 0, err
		}
	}
	n := copy(b, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// Write returns once the task has acknowledged all of b.
func (c *Conn) Write(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	start := c.acked
	for sent := 0; ; {
		done := int(c.acked - start)
		if done == len(b) {
			return done, nil
		}
		// With no room, one byte asks whether there is some by now.
		for sent = max(sent, done); !c.closed && sent < min(len(b), done+max(c.room, 1)); {
			segment := b[sent:min(len(b), sent+segmentSize, done+max(c.room, 1))]
			c.emit(packet.PSH, start+uint32(sent), segment)
			sent += len(segment)
			c.unacked = max(c.unacked, sent-done)
		}
		if changed, err := c.wait(resendAfter); err != nil {
			return done, err
		} else if !changed {
			sent = 0
		}
	}
}

// Close sends a FIN, and waits for nothing: Refuse gives the last acknowledgement.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.emit(packet.FIN, c.acked+uint32(c.unacked), nil)
	}
	c.closed = true
	c.wake()
	return nil
}
