package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// Each peer runs on the node, as the daemon does, and is set up as lightly as it can be.

func serve(b *testing.B, program string, args ...string) {
	b.Helper()
	cmd := exec.Command(program, args...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &unix.SysProcAttr{Setsid: true}
	h.Must(b, cmd.Start())
	b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
}

func nft(b *testing.B, script string) {
	b.Helper()
	cmd := exec.Command("/usr/sbin/nft", "-f", "-")
	cmd.Stdin = strings.NewReader(script)
	h.Finish(b, cmd).Want(b, 0)
}

// startDnsmasq has no cache, and adds each answer for ok.test to a set. It returns its address.
func startDnsmasq(b *testing.B, upstream string) string {
	b.Helper()
	nft(b, "table inet peer { set allowed4 { type ipv4_addr; }; set allowed6 { type ipv6_addr; }; }")
	b.Cleanup(func() { nft(b, "delete table inet peer") })
	serve(b, "/usr/sbin/dnsmasq", "--keep-in-foreground", "--conf-file=", "--pid-file=", "--user=root", "--no-resolv", "--no-hosts", "--cache-size=0", "--dns-forward-max=1000",
		"--bind-interfaces", "--listen-address="+bed.V4.Node, "--server=/ok.test/"+upstream, "--nftset=/ok.test/4#inet#peer#allowed4,6#inet#peer#allowed6")
	address := bed.At(bed.V4.Node, 53)
	h.Eventually(b, func() error {
		_, err := dns.Exchange(new(dns.Msg).SetQuestion("ok.test.", dns.TypeA), address)
		return err
	})
	return address
}

// behindNftables keeps no state of connections, which would slow the other contenders too.
func behindNftables(b *testing.B, point h.Point) contender {
	b.Helper()
	e, own := newEntrant(b, point, "nftables", ""), startDnsmasq(b, bed.V4.Resolver)
	_, err := dns.Exchange(new(dns.Msg).SetQuestion("ok.test.", dns.TypeAAAA), own)
	h.Must(b, err)
	hook, theirs := "output", "meta skuid 4242"
	if e.user = 4242; e.Network != nil {
		hook, theirs = "forward", "iif "+e.Link
	}
	nft(b, fmt.Sprintf(`table inet peer {
		chain judge { ip daddr @allowed4 accept; ip6 daddr @allowed6 accept; ip daddr %s udp dport 53 accept; meta l4proto ipv6-icmp accept; reject; }
		chain entry { type filter hook %s priority 0; %s jump judge; }; }`, bed.V4.Node, hook, theirs))
	refused := exec.Command(h.Public+"/probe", "connect", bed.At(bed.V4.Other, bed.EchoPort))
	refused.SysProcAttr = &unix.SysProcAttr{Credential: &syscall.Credential{Uid: e.user}}
	e.Finish(b, refused).Want(b, 1, "refused")
	c := e.start(b)
	c.resolver = own
	return c
}

// behindProxy asks for addresses, so that the proxy looks nothing up.
func behindProxy(b *testing.B, point h.Point) contender {
	b.Helper()
	dir, address := h.Folder(b), bed.At(bed.V4.Node, 3128)
	h.Must(b, os.WriteFile(dir+"/allowed", []byte(bed.V4.OK+"\n"), 0o644), os.WriteFile(dir+"/config", fmt.Appendf(nil,
		"Port 3128\nListen %s\nMaxClients 1000\nLogLevel Critical\nFilter %q\nFilterDefaultDeny Yes\n", bed.V4.Node, dir+"/allowed"), 0o644))
	serve(b, "tinyproxy", "-d", "-c", dir+"/config")
	h.Eventually(b, func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	e := newEntrant(b, point, "tinyproxy", "")
	e.env = []string{"PROBE_PROXY=" + address}
	return e.start(b)
}
