package packet

import (
	"net/netip"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"
)

func FuzzParse(f *testing.F) {
	for _, ends := range [][2]string{{"198.51.100.1:1", "203.0.113.1:443"}, {"[2001:db8::1]:1", "[2001:db8::2]:443"}} {
		p := Packet{From: netip.MustParseAddrPort(ends[0]), To: netip.MustParseAddrPort(ends[1]), Protocol: unix.IPPROTO_UDP, Payload: []byte("odd")}
		f.Add(p.Marshal())
		p.Protocol, p.Seq, p.Flags, p.Timestamps = unix.IPPROTO_TCP, 7, ACK, []byte("12345678")
		f.Add(p.Marshal())
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		p, ok := Parse(b)
		if !ok {
			return
		}
		wire := p.Marshal()
		if again, ok := Parse(wire); !ok || !reflect.DeepEqual(again, p) {
			t.Fatalf("%+v came back as %+v", p, again)
		}
		if p.From.Addr().Is4() && checksum(wire[:ip4Header]) != 0 {
			t.Fatal("the header's checksum is wrong")
		}
	})
}

func FuzzFrame(f *testing.F) {
	p := Packet{From: netip.MustParseAddrPort("198.51.100.1:1"), To: netip.MustParseAddrPort("203.0.113.1:7"), Protocol: unix.IPPROTO_UDP, Payload: []byte("odd")}
	f.Add(append(Hardware{1, 2, 3}.Frame(p.Marshal()), make([]byte, 15)...))
	f.Fuzz(func(t *testing.T, frame []byte) {
		hardware, ip := Unframe(frame)
		p, ok := Parse(ip)
		if !ok {
			return
		}
		again, rebuilt := Unframe(hardware.Reversed().Reversed().Frame(p.Marshal()))
		if same, _ := Parse(rebuilt); again != hardware || !reflect.DeepEqual(same, p) {
			t.Fatalf("%+v came back as %+v", p, same)
		}
		if refusal := p.Unreachable(ip); p.From.Addr().Is4() && checksum(refusal[ip4Header:]) != 0 {
			t.Fatal("the error's checksum is wrong")
		}
	})
}
