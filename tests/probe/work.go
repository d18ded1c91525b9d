package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

var (
	streams  = map[string]net.Conn{}
	megabyte = make([]byte, 1<<20)
)

// prepare returns one step of a benchmark's work.
func prepare(name, address string) (step func() error, err error) {
	to := netip.MustParseAddrPort(address)
	switch name {
	case "connect":
		return func() error { return connectAndClose(to) }, nil
	case "send":
		if streams[address] == nil {
			streams[address], err = net.Dial("tcp", address)
		}
		return func() error {
			_, err := streams[address].Write(megabyte)
			return err
		}, err
	case "lookup":
		return func() error {
			_, err := dns.Exchange(new(dns.Msg).SetQuestion("ok.test.", dns.TypeA), address)
			return err
		}, nil
	case "ask", "ask-denied":
		conn, err := net.Dial("udp", address)
		wire, _ := new(dns.Msg).SetQuestion(map[string]string{"ask": "ok.test.", "ask-denied": "other.test."}[name], dns.TypeA).Pack()
		return func() error {
			wire[0], wire[1] = wire[0]+wire[1]/255, wire[1]+1
			_, _ = conn.Write(wire) // a flood waits for no answer
			return nil
		}, err
	case "connect-denied":
		return func() error {
			_ = connectAndClose(to)
			return nil
		}, nil
	case "scan-denied":
		port := to.Port()
		return func() error {
			port = max(port+1, 1024)
			_ = connectAndClose(netip.AddrPortFrom(to.Addr(), port))
			return nil
		}, nil
	case "half-hello":
		var held [2000]net.Conn
		next := 0
		return func() error {
			if next = (next + 1) % len(held); held[next] != nil {
				_, _ = held[next].(*net.TCPConn).SetLinger(0), held[next].Close()
			}
			if held[next], _ = net.DialTimeout("tcp", address, 10*time.Millisecond); held[next] != nil {
				_, _ = held[next].Write([]byte{22, 3, 1})
			}
			return nil
		}, nil
	case "handshake":
		return func() error {
			conn, err := tls.Dial("tcp", address, &tls.Config{ServerName: "ok.test"})
			if err != nil {
				return err
			}
			return conn.Close()
		}, nil
	}
	return nil, fmt.Errorf("unknown work %q", name)
}
