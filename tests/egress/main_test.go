// Package egress tests what tasks can reach, with the real binary on the running kernel.
package egress

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

var at = bed.At

func eachFamily(t *testing.T, test func(*testing.T, bed.Family)) {
	t.Helper()
	for _, f := range bed.Families {
		t.Run(f.Name, func(t *testing.T) { test(t, f) })
	}
}

// allow starts a task whose allow list is the given YAML items.
func allow(t *testing.T, rules string, args ...any) *h.Task {
	t.Helper()
	return h.Shared.Task(t, "{egress: {allow: ["+fmt.Sprintf(rules, args...)+"]}}")
}

func addressType(f bed.Family) uint16 {
	if f == bed.V6 {
		return dns.TypeAAAA
	}
	return dns.TypeA
}

func exchange(t *testing.T, task *h.Task, network, server string, query *dns.Msg) *dns.Msg {
	t.Helper()
	client := dns.Client{Net: network, Dialer: task.Dialer(), Timeout: h.Patience / 3}
	answer, _, err := client.Exchange(query, at(server, 53))
	h.Must(t, err)
	return answer
}

func question(name string, qtype uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)
}

func addresses(answer *dns.Msg) (list []string) {
	for _, record := range answer.Answer {
		if kind := record.Header().Rrtype; kind == dns.TypeA || kind == dns.TypeAAAA {
			list = append(list, dns.Field(record, 1))
		}
	}
	return list
}

// resolve looks a name up as the task, and returns its first address.
func resolve(t *testing.T, task *h.Task, f bed.Family, name string) string {
	t.Helper()
	answer := exchange(t, task, "udp", f.Resolver, question(name, addressType(f)))
	if len(addresses(answer)) == 0 {
		t.Fatalf("no address for %s: %v", name, answer)
	}
	return addresses(answer)[0]
}

func dial(t *testing.T, task *h.Task, network, address string) net.Conn {
	t.Helper()
	conn, err := task.Dialer().Dial(network, address)
	h.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// echo sends text and waits for it to come back.
func echo(conn net.Conn, text string) error {
	_ = conn.SetDeadline(time.Now().Add(h.Patience / 3))
	if _, err := io.WriteString(conn, text); err != nil {
		return err
	}
	back := make([]byte, len(text))
	if _, err := io.ReadFull(conn, back); err != nil {
		return err
	}
	if string(back) != text {
		return fmt.Errorf("sent %q, got %q", text, back)
	}
	return nil
}

func tryEcho(task *h.Task, network, address string) error {
	conn, err := task.Dialer().Dial(network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return echo(conn, "ping")
}

// get makes one HTTP request on a connection.
func get(conn net.Conn, host string) error {
	_ = conn.SetDeadline(time.Now().Add(h.Patience / 3))
	if _, err := fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || !strings.Contains(string(body), host) {
		return errors.Join(err, fmt.Errorf("got %q", body))
	}
	return nil
}

func secure(conn net.Conn, name string) *tls.Conn {
	return tls.Client(conn, &tls.Config{ServerName: name, RootCAs: h.Bed.Web.Roots})
}

func wantErrno(t *testing.T, err error, want ...unix.Errno) {
	t.Helper()
	for _, errno := range want {
		if errors.Is(err, errno) {
			return
		}
	}
	t.Fatalf("got %v, want %v", err, want)
}

func sockaddr(address string, port int) (family int, sa unix.Sockaddr) {
	addr := netip.MustParseAddr(address)
	if addr.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: addr.As16(), Port: port}
}

func socket(t *testing.T, task *h.Task, family, kind, protocol int) int {
	t.Helper()
	fd, err := task.Socket(family, kind, protocol)
	h.Must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

// nft loads rules into a table that lasts for the test, in the near or the far namespace.
func nft(t *testing.T, far bool, rules string, args ...any) {
	t.Helper()
	load := func(script string) {
		apply := func() error {
			cmd := exec.Command("/usr/sbin/nft", "-f", "-")
			cmd.Stdin = strings.NewReader(script)
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		}
		if far {
			h.Must(t, h.Bed.InFar(apply))
		} else {
			h.Must(t, apply())
		}
	}
	load("table inet test {\n" + fmt.Sprintf(rules, args...) + "\n}\n")
	t.Cleanup(func() { load("delete table inet test") })
}

// dnat rewrites what the near namespace sends to one address and port.
func dnat(t *testing.T, f bed.Family, from string, port int, to string) {
	t.Helper()
	ip := map[bed.Family]string{bed.V4: "ip", bed.V6: "ip6"}[f]
	nft(t, false, "chain out { type nat hook output priority -100; %s daddr %s meta l4proto {tcp, udp} th dport %d dnat %[1]s to %[4]s; }", ip, from, port, to)
}

func useResolvConf(t *testing.T, text string) {
	t.Helper()
	h.Must(t, h.Bed.SetResolvConf(text))
	t.Cleanup(func() { h.Must(t, h.Bed.SetResolvConf(bed.ResolvConf)) })
}

// nth returns an address of the far network that has nothing else to do.
func nth(f bed.Family, n int) string {
	if f == bed.V6 {
		return fmt.Sprintf("2001:db8:1:1::%x", n+1)
	}
	return fmt.Sprintf("203.0.113.%d", 100+n)
}

func record(f bed.Family, name string, ttl int, address string) string {
	return fmt.Sprintf("%s. %d %s %s", name, ttl, dns.TypeToString[addressType(f)], address)
}
