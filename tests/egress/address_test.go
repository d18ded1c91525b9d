package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func TestNothingIsReachableByDefault(t *testing.T) {
	for _, spec := range []string{"", "{egress: {allow: []}}", "{egress: {allow: null}}"} {
		task, far := h.Shared.Task(t, spec), h.Watch(t)
		for _, f := range bed.Families {
			wantErrno(t, tryEcho(task, "tcp", at(f.OK, bed.EchoPort)), unix.EPERM)
			wantErrno(t, tryEcho(task, "udp", at(f.OK, bed.EchoPort)), unix.EPERM)
			if got := addresses(exchange(t, task, "udp", f.Resolver, question("ok.test", addressType(f)))); got != nil {
				t.Errorf("resolved to %v", got)
			}
			if far.SawTo(f.OK, 0) || far.SawTo(f.Resolver, 0) {
				t.Error("a packet arrived")
			}
			task.WantEvent(t, "egress denied not-allowed 7 tcp "+f.OK)
			task.WantEvent(t, "egress denied not-allowed 7 udp "+f.OK)
		}
	}
}

// Each way sends "payload" to an address.
var waysToSend = map[string]struct {
	kind, protocol int
	send           func(fd int, to unix.Sockaddr) error
}{
	"connect":       {unix.SOCK_STREAM, 0, connectAndWrite},
	"connected UDP": {unix.SOCK_DGRAM, 0, connectAndWrite},
	"MPTCP":         {unix.SOCK_STREAM, unix.IPPROTO_MPTCP, connectAndWrite},
	"sendto":        {unix.SOCK_DGRAM, 0, func(fd int, to unix.Sockaddr) error { return unix.Sendto(fd, payload, 0, to) }},
	"sendmsg":       {unix.SOCK_DGRAM, 0, func(fd int, to unix.Sockaddr) error { return unix.Sendmsg(fd, payload, nil, to, 0) }},
	"sendmmsg":      {unix.SOCK_DGRAM, 0, sendmmsg},
	"Fast Open": {unix.SOCK_STREAM, 0, func(fd int, to unix.Sockaddr) error {
		return errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1), unix.Sendto(fd, payload, unix.MSG_FASTOPEN, to))
	}},
	"io_uring": {unix.SOCK_STREAM, 0, func(fd int, to unix.Sockaddr) error {
		if err := uringConnect(fd, to); err != nil {
			return err
		}
		return unix.Send(fd, payload, 0)
	}},
}

var payload = []byte("payload")

func connectAndWrite(fd int, to unix.Sockaddr) error {
	if err := unix.Connect(fd, to); err != nil {
		return err
	}
	return unix.Send(fd, payload, 0)
}

func TestEveryWayToSendIsJudged(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task := allow(t, "{to: %q, ports: 7, protocol: any}", f.OK)
		for name, way := range waysToSend {
			t.Run(name, func(t *testing.T) {
				far := h.Watch(t)
				send := func(address string, port int) (int, error) {
					family, to := sockaddr(address, port)
					fd := socket(t, task, family, way.kind, way.protocol)
					return fd, way.send(fd, to)
				}
				_, err := send(f.Other, bed.EchoPort)
				wantUnsent(t, err)
				_, err = send(f.OK, 443)
				wantUnsent(t, err)
				if far.SawTo(f.Other, 0) || far.SawTo(f.OK, 443) {
					t.Error("a refused packet arrived")
				}

				fd, err := send(f.OK, bed.EchoPort)
				h.Must(t, err)
				back := make([]byte, 16)
				n, err := unix.Read(fd, back)
				if err != nil || string(back[:n]) != string(payload) || !far.SawTo(f.OK, bed.EchoPort) {
					t.Errorf("the control got %q, %v", back, err)
				}
			})
		}
		task.WantEvent(t, "egress denied not-allowed tcp 7 "+f.Other)
		task.WantEvent(t, "egress denied not-allowed udp 443 "+f.OK)
	})
}

func TestOneSocketCannotBorrowAnAllowedPeer(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup, h.AtBoth)
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task, far := allow(t, "{to: %q, ports: 7, protocol: udp}", f.OK), h.Watch(t)
		family, ok := sockaddr(f.OK, bed.EchoPort)
		_, other := sockaddr(f.Other, bed.EchoPort)
		fd := socket(t, task, family, unix.SOCK_DGRAM, 0)
		h.Must(t, connectAndWrite(fd, ok))
		wantUnsent(t, unix.Sendto(fd, payload, 0, other))
		h.Must(t, unix.Connect(fd, other), unix.Sendto(fd, payload, 0, ok))
		wantUnsent(t, unix.Send(fd, payload, 0))
		if far.SawTo(f.Other, 0) || !far.SawTo(f.OK, bed.EchoPort) {
			t.Error("the far end saw the wrong packets")
		}
	})
}

func TestMappedAddressGetsTheVerdictOfIPv4(t *testing.T) {
	task, far := allow(t, `{to: [%q, "::/0"], ports: 7, protocol: any}`, bed.V4.OK), h.Watch(t)
	for _, kind := range []int{unix.SOCK_STREAM, unix.SOCK_DGRAM} {
		_, ok := sockaddr("::ffff:"+bed.V4.OK, bed.EchoPort)
		_, other := sockaddr("::ffff:"+bed.V4.Other, bed.EchoPort)
		h.Must(t, connectAndWrite(socket(t, task, unix.AF_INET6, kind, 0), ok))
		wantUnsent(t, connectAndWrite(socket(t, task, unix.AF_INET6, kind, 0), other))
	}
	if far.SawTo(bed.V4.Other, 0) {
		t.Error("a refused packet arrived")
	}
}

func TestDualStackClientFallsBack(t *testing.T) {
	where.Host(t)
	eachFamily(t, func(t *testing.T, f bed.Family) {
		far := h.Watch(t)
		// With this timer, curl tries the other family only if the first fails outright.
		result, _ := h.Shared.Exec(t, fmt.Sprintf("{egress: {allow: ok.test, deny: %q}}", f.Net), "curl -sS --happy-eyeballs-timeout-ms 600000 https://ok.test/")
		result.Want(t, 0, "hello from ok.test")
		if far.SawTo(f.OK, 443) {
			t.Error("the denied family was reached")
		}
	})
}

func TestAllowedAddressMayBeTranslated(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		service := nth(f, 0)
		dnat(t, near, f, service, 7000, at(f.Other, bed.EchoPort))
		task := allow(t, "{to: %q, ports: 7000, protocol: any}", service)
		for _, network := range []string{"tcp", "udp"} {
			h.Must(t, tryEcho(task, network, at(service, 7000)))
			wantErrno(t, tryEcho(task, network, at(f.Other, bed.EchoPort)), unix.EPERM)
		}
		family, to := sockaddr(service, 7000)
		fd := socket(t, task, family, unix.SOCK_DGRAM, 0)
		h.Must(t, unix.Sendto(fd, payload, 0, to))
		if n, err := unix.Read(fd, make([]byte, 16)); n != len(payload) {
			t.Errorf("an unconnected socket got no answer: %v", err)
		}
	})
}

func TestOtherProtocolsAreRefused(t *testing.T) {
	enforced, audited := allow(t, `{to: [0.0.0.0/0, "::/0"], ports: any, protocol: any}`), h.Shared.Task(t, "{mode: audit}")
	for _, task := range []*h.Task{enforced, audited} {
		// This sysctl belongs to the task's namespace. Without it, ping is refused anyway.
		h.Must(t, inNamespace(task, func() error { return os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 65535"), 0) }))
	}
	for f, protocol := range map[bed.Family]int{bed.V4: unix.IPPROTO_ICMP, bed.V6: unix.IPPROTO_ICMPV6} {
		family, to := sockaddr(f.OK, 0)
		far, request := h.Watch(t), []byte{map[bed.Family]byte{bed.V4: 8, bed.V6: 128}[f], 0, 0, 0, 0, 0, 0, 0}
		if h.At == h.AtInterface {
			h.Must(t, unix.Sendto(socket(t, enforced, family, unix.SOCK_DGRAM, protocol), request, 0, to))
			enforced.WantEvent(t, "egress denied protocol "+f.OK)
		} else {
			_, err := enforced.Socket(family, unix.SOCK_DGRAM, protocol)
			wantErrno(t, err, unix.EPERM)
		}
		if far.SawTo(f.OK, 0) {
			t.Error("the request arrived")
		}

		h.Must(t, unix.Sendto(socket(t, audited, family, unix.SOCK_DGRAM, protocol), request, 0, to))
		h.Eventually(t, func() error {
			return h.Unless(far.SawTo(f.OK, 0), "the control did not arrive")
		})
	}
	enforced.WantEvent(t, "egress denied protocol icmp")
	audited.WantEvent(t, "egress audited protocol icmpv6")
}

func TestRawSocketsAreRefused(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	// In namespaces of its own the task has CAP_NET_RAW, so only Seamwall is in the way.
	raw := []string{"--isolation", "none", "--", "unshare", "-Urn", "/usr/bin/python3", "-ISc", "import _socket; _socket.socket(2, 3, 132)"}
	h.Shared.Run(t, "", append([]string{"--mode", "audit"}, raw...)...).Finish(t).Want(t, 0)
	h.Shared.Run(t, "", raw...).Finish(t).Want(t, 1, "PermissionError", "only TCP and UDP")
}

func TestSourceRoutesAreRefused(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task, far := allow(t, "{to: %q, ports: 7, protocol: udp}", f.OK), h.Watch(t)
		family, to := sockaddr(f.OK, bed.EchoPort)
		fd, via := socket(t, task, family, unix.SOCK_DGRAM, 0), net.ParseIP(f.Other)
		if f == bed.V4 {
			h.Must(t, unix.SetsockoptString(fd, unix.IPPROTO_IP, unix.IP_OPTIONS, "\x01\x83\x07\x04"+string(via.To4())))
		} else {
			h.Must(t, unix.SetsockoptString(fd, unix.IPPROTO_IPV6, unix.IPV6_RTHDR, "\x00\x04\x04\x01\x01\x00\x00\x00"+string(make([]byte, 16))+string(via)))
		}
		wantUnsent(t, connectAndWrite(fd, to))
		if far.Saw("payload") {
			t.Error("the packet arrived")
		}
		task.WantEvent(t, "egress denied ip-options")
	})
}

// listen serves echo over TCP and UDP on one port, as the task or, if it is nil, as the host.
func listen(t *testing.T, task *h.Task, address string, port int) {
	t.Helper()
	var config net.ListenConfig
	if task != nil {
		config.Control = task.Control
	}
	streams, err := config.Listen(context.Background(), "tcp", at(address, port))
	h.Must(t, err)
	packets, err := config.ListenPacket(context.Background(), "udp", at(address, port))
	h.Must(t, err)
	t.Cleanup(func() { _, _ = streams.Close(), packets.Close() })
	go bed.Serve(streams, bed.Echo)
	go bed.EchoPackets(packets)
}

var lastPort = 9000

func newPort() int {
	lastPort++
	return lastPort
}

func TestTaskReachesItselfButNotTheHostOrItsNeighbour(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task, neighbour := h.Shared.Task(t, ""), h.Shared.Task(t, "")
		own, hosts := newPort(), newPort()
		wantErrno(t, tryEcho(neighbour, "tcp", at(f.Loopback, own)), unix.ECONNREFUSED) // too early
		listen(t, neighbour, "::", own)
		listen(t, nil, map[bool]string{true: "::", false: f.Node}[h.At == h.AtCgroup], hosts)
		for _, network := range []string{"tcp", "udp"} {
			h.Must(t, tryEcho(neighbour, network, at(f.Loopback, own)), tryEcho(neighbour, network, at(ownAddress(neighbour, f), own)))
			for _, address := range []string{at(hostAddress(f), own), at(ownAddress(neighbour, f), own), at(hostAddress(f), hosts), at(f.Node, hosts)} {
				want := unix.EPERM
				if network == "tcp" && address == at(f.Loopback, own) { // as if it had a loopback of its own
					want = unix.ECONNREFUSED
				}
				wantErrno(t, tryEcho(task, network, address), want)
			}
			h.Must(t, tryEcho(allow(t, "{to: %q, protocol: any}", at(hostAddress(f), hosts)), network, at(hostAddress(f), hosts)))
		}
		task.WantEvent(t, fmt.Sprint("egress denied not-allowed tcp ", hosts, " ", f.Node))
		task.WantEvent(t, fmt.Sprint("egress denied not-allowed tcp ", own, " ", ownAddress(neighbour, f)))
		neighbour.End()
		for _, e := range neighbour.Events(t) {
			if e.Destination != nil {
				t.Errorf("talking to itself was logged: %s", h.Summary(e))
			}
		}
	})
}

func TestOwnListenerOpensNoRemotePort(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task, far, port := h.Shared.Task(t, ""), h.Watch(t), newPort()
		listen(t, task, "::", port)
		wantErrno(t, tryEcho(task, "tcp", at(f.Other, port)), unix.EPERM, unix.ECONNABORTED)
		wantErrno(t, tryEcho(task, "udp", at(f.Other, port)), unix.EPERM)
		if far.SawTo(f.Other, 0) {
			t.Error("a packet arrived")
		}
		task.WantEvent(t, "egress denied tcp "+f.Other)
	})
}

func TestRelayedDNSStaysOnLoopback(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	// As a neighbour that answers for 127.0.0.1 would arrange.
	h.Finish(t, exec.Command("ip", "neighbour", "replace", "127.0.0.1", "lladdr", "ff:ff:ff:ff:ff:ff", "dev", "near")).Want(t, 0)
	task, far := allow(t, "ok.test"), h.Watch(t)
	family, resolver := sockaddr(bed.V4.Resolver, 53)
	fd := socket(t, task, family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	h.Must(t, unix.BindToDevice(fd, "near"))
	if err := unix.Connect(fd, resolver); err == nil || far.SawTo("127.0.0.1", 0) {
		t.Errorf("a packet for the relay left the host (%v)", err)
	}
}

func TestTaskCannotPoseAsACaller(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	task, far, port := h.Shared.Task(t, ""), h.Watch(t), newPort()
	listen(t, task, "::", port)
	_, outside := sockaddr(bed.V6.Other, bed.EchoPort+1000)
	_, self := sockaddr(bed.V6.Node, port)
	for kind, want := range map[int]unix.Errno{unix.SOCK_DGRAM: unix.EPERM, unix.SOCK_STREAM: unix.ECONNABORTED} {
		fd := socket(t, task, unix.AF_INET6, kind, 0)
		h.Must(t, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_FREEBIND, 1), unix.Bind(fd, outside))
		wantErrno(t, connectAndWrite(fd, self), want)
	}
	if far.SawTo(bed.V6.Other, 0) {
		t.Error("the task answered an address that it had forged")
	}
}

func TestTaskAnswersItsCallers(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		spec, port := "", newPort()
		if h.At == h.AtCgroup { // under run, nobody may call unless that is said
			spec = "{ingress: {from: [0.0.0.0/0, '::/0']}}"
		}
		task := h.Shared.Task(t, spec)
		listen(t, task, ownAddress(task, f), port)
		for _, network := range []string{"tcp", "udp"} {
			var conn net.Conn
			h.Must(t, h.Bed.InFar(func() (err error) {
				conn, err = net.Dial(network, at(ownAddress(task, f), port))
				return err
			}))
			h.Must(t, echo(conn, "from outside"), echo(conn, "again"), conn.Close())
			if e := task.WantEvent(t, "egress allowed reply "+network); e.Count != 1 {
				t.Errorf("counted %d callers", e.Count)
			}
		}
	})
}

func TestFirstInstructionIsEnforcedAndAllowed(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	for i := range h.Size(6, 200, 200) {
		f := bed.Families[i%2]
		h.Shared.Run(t, "", "--allow", at(f.OK, bed.EchoPort), "--", "probe", "connect", at(f.OK, bed.EchoPort)).Finish(t).Want(t, 0)
	}
	h.Shared.Run(t, "", "--", "probe", "connect", at(bed.V4.OK, bed.EchoPort)).Finish(t).Want(t, 1, "refused probe → "+bed.V4.OK+":7")
}

func cgroupOf(t *testing.T, task *h.Task) string {
	t.Helper()
	tasks, err := h.Shared.Tasks(context.Background())
	h.Must(t, err)
	for _, listed := range tasks {
		if listed.ID == task.ID {
			return h.CgroupMount() + listed.Cgroup
		}
	}
	t.Fatal("no cgroup")
	return ""
}

func TestChildCgroupChangesNoVerdict(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup, h.AtBoth)
	task := allow(t, "ok.test")
	child := filepath.Join(cgroupOf(t, task), "a", "b")
	h.Must(t, os.MkdirAll(child, 0o755))
	curl := func(url string) h.Result {
		cmd := exec.Command("curl", "-sS", "--cacert", h.Bed.Web.CertFile, url)
		cmd.Env = []string{}
		return h.Sandbox{Network: task.Network, Cgroup: child}.Finish(t, cmd)
	}
	curl("https://ok.test/").Want(t, 0, "hello")
	curl("https://other.test/").Want(t, 6)
	curl("https://"+bed.V4.Other).Want(t, 7)
	if e := task.WantEvent(t, "dns denied other.test"); e.Process == nil || !strings.HasSuffix(e.Process.Exe, "/curl") {
		t.Errorf("the process is %+v", e.Process)
	}
	if task.End(); h.At == h.AtCgroup && !errors.Is(unix.Access(child, 0), unix.ENOENT) {
		t.Error("the child cgroup outlived the task")
	}
}

func TestNestedNamespacesChangeNoVerdict(t *testing.T) {
	result, task := h.Shared.Exec(t, "{egress: {allow: ok.test}}", "unshare -UC sh -c 'curl -sS https://ok.test/ && curl -sS https://"+bed.V4.Other+"'")
	result.Want(t, 7, "hello from ok.test")
	task.WantEvent(t, "egress denied not-allowed "+bed.V4.Other)
}

func TestOwnMarkChangesNoVerdict(t *testing.T) {
	task, far := allow(t, "ok.test"), h.Watch(t)
	// Seamwall's own two marks among them.
	for _, mark := range []int{1, 0x5ea10000, 0x5ea20000} {
		dialer := task.Dialer()
		dialer.Control = func(network, address string, raw syscall.RawConn) (err error) {
			if err = task.Control(network, address, raw); err == nil {
				_ = raw.Control(func(fd uintptr) {
					err = errors.Join(unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, mark), unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PRIORITY, 16))
				})
			}
			return err
		}
		_, err := dialer.Dial("tcp", at(bed.V4.Other, 443))
		wantErrno(t, err, unix.EPERM)

		conn, err := dialer.Dial("udp", at(bed.V4.Resolver, 53))
		h.Must(t, err, conn.SetDeadline(time.Now().Add(h.Patience)))
		wire, _ := question("other.test", 1).Pack()
		_, _ = conn.Write(wire)
		if _, err := conn.Read(wire); err != nil || binary.BigEndian.Uint16(wire[6:]) != 0 {
			t.Errorf("mark %#x: the question got %x, %v", mark, wire, err)
		}

		for name, wantOK := range map[string]bool{"ok.test": true, "other.test": false} {
			conn, err := dialer.Dial("tcp", at(resolve(t, task, bed.V4, "ok.test"), 443))
			h.Must(t, err)
			if err := get(secure(conn, name), name); (err == nil) != wantOK {
				t.Errorf("mark %#x: %s: %v", mark, name, err)
			}
			_ = conn.Close()
		}
	}
	if far.Saw("other") || far.SawTo(bed.V4.Other, 0) {
		t.Error("something refused arrived")
	}
}
