package answerer

import (
	"bytes"
	"io"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/egress/transport/packet"
)

// Whatever segments come, in whatever order, what is read is the start of the stream.
func FuzzSegments(f *testing.F) {
	f.Add([]byte{0, 10, 0, 5, 20, 0, 60, 3, 0, 25, 200, 1}, uint32(math.MaxUint32-8))
	f.Fuzz(func(t *testing.T, script []byte, syn uint32) {
		stream := make([]byte, 512)
		for i := range stream {
			stream[i] = byte(i * 7)
		}
		segment := packet.Packet{From: netip.MustParseAddrPort("198.51.100.1:1"), To: netip.MustParseAddrPort("203.0.113.53:53"), Seq: syn, Flags: packet.SYN}
		acknowledged := syn + 1
		c := Accept(segment, func(p packet.Packet) { acknowledged = p.Ack })
		for ; len(script) >= 3; script = script[3:] {
			at, size := int(script[0]), int(script[1])
			segment.Seq, segment.Payload, segment.Flags = syn+1+uint32(at), stream[at:at+size], packet.ACK|script[2]&packet.FIN
			c.Receive(segment)
		}
		read, _ := io.ReadAll(c) // until its deadline, which has passed
		if extra := acknowledged - syn - 1 - uint32(len(read)); !bytes.HasPrefix(stream, read) || extra > 1 {
			t.Fatalf("read %x, and acknowledged %d more", read, extra)
		}
	})
}

func TestLostAnswerIsSentAgain(t *testing.T) {
	sent := make(chan packet.Packet, 64)
	c := Accept(packet.Packet{Flags: packet.SYN, Window: 2000}, func(p packet.Packet) { sent <- p })
	next, answer := (<-sent).Seq+1, bytes.Repeat([]byte("answer"), 1000)
	_ = c.SetDeadline(time.Now().Add(time.Minute))
	written := make(chan error)
	go func() {
		_, err := c.Write(answer)
		written <- err
	}()
	<-sent // the first segment
	var got []byte
	for len(got) < len(answer) {
		if p := <-sent; p.Seq == next {
			got, next = append(got, p.Payload...), next+uint32(len(p.Payload))
			c.Receive(packet.Packet{Seq: 1, Ack: next, Flags: packet.ACK, Window: 2000})
		}
	}
	if err := <-written; err != nil || !bytes.Equal(got, answer) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}
