package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"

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
