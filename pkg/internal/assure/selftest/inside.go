package selftest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// patience is generous, as it is spent only where something is broken.
const patience = 10 * time.Second

// Inside is the self-test's task. It reads its plan and prints what went wrong.
func Inside() error {
	var p plan
	if err := json.NewDecoder(os.Stdin).Decode(&p); err != nil {
		return err
	}
	saw := findings{Egress: tryAddresses(p), Names: tryNames(p), Sockets: trySockets(p)}
	if err := os.WriteFile("/proc/self/fd/3", []byte("written by a task"), 0); err != nil {
		saw.Write = err.Error()
	}
	return json.NewEncoder(os.Stdout).Encode(saw)
}

func request(to netip.AddrPort, host string) error {
	conn, err := net.DialTimeout("tcp", to.String(), patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 2))
	return err
}

func tryAddresses(p plan) string {
	if err := request(p.Allowed, deniedName); err != nil {
		return fmt.Sprintf("an allowed address was not reached: %v", err)
	}
	if err := request(p.Denied, allowedName); !errors.Is(err, unix.EPERM) {
		return "a denied address was not refused"
	}
	return ""
}

func tryNames(p plan) string {
	for _, network := range []string{"udp", "tcp"} {
		asker := dns.Client{Net: network, Timeout: patience}
		answer, _, err := asker.Exchange(new(dns.Msg).SetQuestion(deniedName+".", dns.TypeA), netip.AddrPortFrom(resolver, 53).String())
		if err != nil || answer.Rcode != dns.RcodeNameError {
			return fmt.Sprintf("a denied question over %s was not answered by the daemon: %v", network, err)
		}
	}
	if err := request(p.Checked, allowedName); err != nil {
		return fmt.Sprintf("an allowed name was not reached: %v", err)
	}
	if err := request(p.Checked, deniedName); !errors.Is(err, unix.ECONNRESET) {
		return "a denied name was not reset"
	}
	return ""
}

func trySockets(p plan) string {
	own, err := net.Listen("unix", p.DeniedSocket+"-own")
	if err != nil {
		return err.Error()
	}
	defer own.Close()
	// The connections close when the process exits.
	if _, err := net.Dial("unix", own.Addr().String()); err != nil {
		return fmt.Sprintf("a task could not reach its own socket: %v", err)
	}
	if _, err := net.Dial("unix", p.DeniedSocket); !errors.Is(err, unix.EPERM) {
		return "a host's socket was not refused"
	}
	return ""
}
