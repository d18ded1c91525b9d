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
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestMain(m *testing.M) { h.AtEveryPoint(m) }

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

// atInterface has what a link's refusals look like, where a cgroup's end the call itself.
var atInterface = map[unix.Errno][]unix.Errno{
	unix.EPERM:        {unix.ECONNREFUSED, unix.EHOSTUNREACH, unix.EACCES},
	unix.ECONNABORTED: {unix.ECONNRESET, unix.EPIPE},
}

func isErrno(err error, want ...unix.Errno) bool {
	if h.At != h.AtCgroup {
		want = append(want, atInterface[want[0]]...)
	}
	return slices.ContainsFunc(want, func(errno unix.Errno) bool { return errors.Is(err, errno) })
}

func wantErrno(t *testing.T, err error, want ...unix.Errno) {
	t.Helper()
	if !isErrno(err, want...) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// wantUnsent is for a refused call that only sends. A link sees the packet after the call has succeeded.
func wantUnsent(t *testing.T, err error) {
	t.Helper()
	if err != nil || h.At == h.AtCgroup {
		wantErrno(t, err, unix.EPERM)
	}
}

// wantPrinted ends a task and, if run started it, checks what that printed.
func wantPrinted(t *testing.T, task *h.Task, texts ...string) {
	t.Helper()
	if printed := task.End(); h.At == h.AtCgroup {
		h.Result{Stderr: printed}.Want(t, 0, texts...)
	}
}

// ownAddress is where others find a task.
func ownAddress(task *h.Task, f bed.Family) string {
	if task.Network == nil {
		return f.Node
	}
	return task.Address(f)
}

// hostAddress is where a task finds what listens on all the host's addresses.
func hostAddress(f bed.Family) string {
	if h.At == h.AtCgroup {
		return f.Loopback
	}
	return f.Node
}

// inNamespace calls f in the network namespace of a task.
func inNamespace(task *h.Task, f func() error) error {
	if task.Network == nil {
		return f()
	}
	return task.Do(f)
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

// A place calls a function in some network namespace.
type place func(func() error) error

func near(f func() error) error { return f() }

// nft loads rules into a table that lasts for the test.
func nft(t *testing.T, in place, rules string, args ...any) {
	t.Helper()
	load := func(script string) {
		h.Must(t, in(func() error {
			cmd := exec.Command("/usr/sbin/nft", "-f", "-")
			cmd.Stdin = strings.NewReader(script)
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		}))
	}
	load("table inet test {\n" + fmt.Sprintf(rules, args...) + "\n}\n")
	t.Cleanup(func() { load("delete table inet test") })
}

// dnat rewrites what a namespace sends or routes to one address and port.
func dnat(t *testing.T, in place, f bed.Family, from string, port int, to string) {
	t.Helper()
	rule := fmt.Sprintf("%s daddr %s meta l4proto {tcp, udp} th dport %d dnat %[1]s to %[4]s", map[bed.Family]string{bed.V4: "ip", bed.V6: "ip6"}[f], from, port, to)
	nft(t, in, "chain out { type nat hook output priority -100; %s; }\nchain through { type nat hook prerouting priority -100; %[1]s; }", rule)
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
