package egress

import (
	"bufio"
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/florianl/go-nfqueue/v2"
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestSharedAddressIsRefusedByName(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task, far := allow(t, "{to: ok.test, ports: [80, 443]}"), h.Watch(t)
		address := resolve(t, task, f, "ok.test")
		https, http := func() net.Conn { return dial(t, task, "tcp", at(address, 443)) }, func() net.Conn { return dial(t, task, "tcp", at(address, 80)) }

		wantErrno(t, get(secure(https(), "twin.test"), "twin.test"), unix.ECONNRESET)
		wantErrno(t, get(http(), "twin.test"), unix.ECONNRESET)
		wantErrno(t, get(tls.Client(https(), &tls.Config{InsecureSkipVerify: true}), "twin.test"), unix.ECONNRESET)
		for _, first := range []string{
			"SSH-2.0-twin\r\n",
			"GET /twin HTTP/1.0\r\n\r\n",
			"GET http://twin.test/ HTTP/1.1\r\nHost: ok.test\r\n\r\n",
			"GET / HTTP/1.1\r\nHost: ok.test\r\nHost: twin.test\r\n\r\n",
		} {
			wantErrno(t, echo(http(), first), unix.ECONNRESET)
		}
		wantErrno(t, echo(https(), "GET /twin HTTP/1.1\r\nHost: ok.test\r\n\r\n"), unix.ECONNRESET)
		if far.Saw("twin") || far.Saw("\x16\x03\x01") {
			t.Error("refused bytes arrived")
		}
		task.WantEvent(t, "egress denied name-not-allowed twin.test 443 "+address)
		task.WantEvent(t, "egress denied name-not-allowed twin.test 80 "+address)
		task.WantEvent(t, "egress denied no-name 443 "+address)

		h.Must(t, get(secure(https(), "ok.test"), "ok.test"), get(http(), "OK.test.:80"))
		if !far.Saw("Host: ok.test") {
			t.Error("the witness missed the control")
		}
	})
}

func TestNameMustHaveBeenResolvedByThisTask(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task, neighbour := allow(t, "ok.test, other.test"), allow(t, "ok.test")
		address := at(resolve(t, neighbour, f, "ok.test"), 443)
		elsewhere := at(resolve(t, task, f, "other.test"), 443)
		far := h.Watch(t)
		wantErrno(t, tryEcho(task, "tcp", address), unix.EPERM)
		wantErrno(t, get(secure(dial(t, task, "tcp", elsewhere), "ok.test"), "ok.test"), unix.ECONNRESET)
		if far.SawTo(f.OK, 0) || far.Saw("ok.test") {
			t.Error("refused bytes arrived")
		}
		task.WantEvent(t, "egress denied name-not-resolved ok.test "+f.Other)
		h.Must(t, get(secure(dial(t, neighbour, "tcp", address), "ok.test"), "ok.test"))
	})
}

func TestServerMaySpeakFirstOnOtherPorts(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task := allow(t, "ok.test:%d", bed.BannerPort)
		banner, err := bufio.NewReader(dial(t, task, "tcp", at(resolve(t, task, f, "ok.test"), bed.BannerPort))).ReadString('\n')
		if !strings.HasPrefix(banner, "SSH-") {
			t.Errorf("got %q, %v", banner, err)
		}
		wantErrno(t, tryEcho(task, "tcp", at(f.OK, bed.EchoPort)), unix.EPERM)
		task.WantEvent(t, "egress allowed name-rule ok.test 2222")
		task.WantEvent(t, "egress denied not-allowed ok.test 7")
	})
}

// clientHello returns a TLS 1.3 hello as Chromium shapes it: a placeholder ECH
// extension, and a post-quantum key share that pushes the name past one segment.
func clientHello(name string) []byte {
	key, _ := ecdh.X25519().GenerateKey(rand.Reader)
	var b cryptobyte.Builder
	with := func(add func(cryptobyte.BuilderContinuation), data []byte) {
		add(func(b *cryptobyte.Builder) { b.AddBytes(data) })
	}
	sized := func(data []byte) []byte {
		return append(binary.BigEndian.AppendUint16(nil, uint16(len(data))), data...)
	}
	b.AddUint8(1)
	b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
		b.AddBytes(slices.Concat([]byte{3, 3}, make([]byte, 32), []byte{0, 0, 2, 0x13, 1, 1, 0}))
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
			extension := func(kind uint16, data ...byte) {
				b.AddUint16(kind)
				with(b.AddUint16LengthPrefixed, data)
			}
			extension(0xfe0d, slices.Concat([]byte{0, 0, 1, 0, 1, 7}, sized(make([]byte, 32)), sized(make([]byte, 240)))...)
			extension(43, 2, 3, 4)
			extension(10, 0, 4, 0x63, 0x99, 0, 29)
			extension(13, 0, 2, 4, 3)
			extension(51, sized(slices.Concat([]byte{0x63, 0x99}, sized(make([]byte, 1216)), []byte{0, 29}, sized(key.PublicKey().Bytes())))...)
			extension(0, sized(append([]byte{0}, sized([]byte(name))...))...)
		})
	})
	return b.BytesOrPanic()
}

func records(handshake []byte, size int) (stream []byte) {
	for part := range slices.Chunk(handshake, size) {
		stream = append(binary.BigEndian.AppendUint16(append(stream, 22, 3, 1), uint16(len(part))), part...)
	}
	return stream
}

// sendHello writes a stream in pieces, and waits for a ServerHello.
func sendHello(conn net.Conn, stream []byte, piece int) error {
	_ = conn.SetDeadline(time.Now().Add(h.Patience / 3))
	for part := range slices.Chunk(stream, piece) {
		if _, err := conn.Write(part); err != nil {
			return err
		}
	}
	reply := make([]byte, 6)
	if _, err := io.ReadFull(conn, reply); err != nil {
		return err
	}
	if reply[0] != 22 || reply[5] != 2 {
		return errors.New("the server did not take the hello")
	}
	return nil
}

// tamper puts a queue of the test's own ahead of Seamwall's, for data to port 443.
func tamper(t *testing.T, in place, act func(queue *nfqueue.Nfqueue, id uint32, size int)) {
	t.Helper()
	var queue *nfqueue.Nfqueue
	err := in(func() (err error) {
		queue, err = nfqueue.Open(&nfqueue.Config{NfQueue: 1, MaxPacketLen: 0xffff, MaxQueueLen: 64, Copymode: nfqueue.NfQnlCopyPacket})
		return err
	})
	h.Must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(func() { stop(); _ = queue.Close() })
	h.Must(t, queue.RegisterWithErrorFunc(ctx, func(a nfqueue.Attribute) int {
		if len(*a.Payload) < 100 || a.Mark == nil && h.At == h.AtCgroup { // the daemon's copies have no mark
			_ = queue.SetVerdict(*a.PacketID, nfqueue.NfAccept)
		} else {
			act(queue, *a.PacketID, len(*a.Payload))
		}
		return 0
	}, func(error) int { return 1 }))

	nft(t, in, "chain early { type filter hook output priority -400; tcp dport 443 jump tamper; }\nchain tamper {}")
	info := xt.Unknown(binary.NativeEndian.AppendUint64(nil, 1|1<<16))
	for _, enqueue := range []expr.Any{&expr.Queue{Num: 1}, &expr.Target{Name: "NFQUEUE", Rev: 3, Info: &info}} {
		conn, table := new(nftables.Conn), &nftables.Table{Family: nftables.TableFamilyINet, Name: "test"}
		conn.AddRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: "tamper"}, Exprs: []expr.Any{enqueue}})
		if err = in(conn.Flush); err == nil {
			return
		}
	}
	t.Fatal(err)
}

func TestHelloInAnyShape(t *testing.T) {
	const whole = 1 << 14
	lose := func(which string) func(*testing.T, place) {
		return func(t *testing.T, _ place) {
			nft(t, h.Bed.InFar, "chain in { type filter hook input priority 0; tcp dport 443 meta length > 200 numgen inc mod 1000 %s drop; }", which)
		}
	}
	shapes := map[string]struct {
		record, piece int
		nagle         bool
		network       func(t *testing.T, inside place)
	}{
		"at once":                {whole, whole, false, nil},
		"name in second record":  {1400, whole, false, nil},
		"name in second segment": {whole, 1400, false, nil},
		"small writes, Nagle on": {whole, 900, true, nil},
		"byte by byte":           {100, 1, false, nil},
		"first lost on the way":  {whole, 900, false, lose("0")},
		"last lost on the way":   {whole, 900, false, lose("1")},
		"all lost twice":         {whole, whole, false, lose("< 4")},
		"repeated, as no ack comes": {whole, whole, false, func(t *testing.T, _ place) {
			nft(t, h.Bed.InFar, "chain out { type filter hook output priority 0; tcp sport 443 tcp flags & (syn|rst) == 0 numgen inc mod 1000 < 3 drop; }")
		}},
		"reordered": {whole, whole, false, func(t *testing.T, inside place) {
			var first uint32
			tamper(t, inside, func(queue *nfqueue.Nfqueue, id uint32, size int) {
				if size > 1000 && first == 0 {
					first = id
					return
				}
				if _ = queue.SetVerdict(id, nfqueue.NfAccept); first != 0 {
					_, first = queue.SetVerdict(first, nfqueue.NfAccept), 0
				}
			})
		}},
	}
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task := allow(t, "ok.test")
		address := at(resolve(t, task, f, "ok.test"), 443)
		for name, shape := range shapes {
			t.Run(name, func(t *testing.T) {
				if shape.network != nil {
					shape.network(t, func(f func() error) error { return inNamespace(task, f) })
				}
				try := func(name string) error {
					conn := dial(t, task, "tcp", address)
					h.Must(t, conn.(*net.TCPConn).SetNoDelay(!shape.nagle))
					return sendHello(conn, records(clientHello(name), shape.record), shape.piece)
				}
				far := h.Watch(t)
				wantErrno(t, try("twin.test"), unix.ECONNRESET, unix.EPIPE)
				if far.Saw("\x16\x03\x01") || far.Saw("twin") {
					t.Error("part of a refused hello arrived")
				}
				h.Must(t, try("ok.test"))
			})
		}
	})
}

func TestHelloRetryRequest(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task := allow(t, "{to: ok.test:%d, verify: tls}", bed.RetryPort)
		address := at(resolve(t, task, f, "ok.test"), bed.RetryPort)
		conn := secure(dial(t, task, "tcp", address), "ok.test")
		if err := get(conn, "ok.test"); err != nil || !conn.ConnectionState().HelloRetryRequest {
			t.Errorf("retried: %v, error: %v", conn.ConnectionState().HelloRetryRequest, err)
		}
		wantErrno(t, get(secure(dial(t, task, "tcp", address), "twin.test"), "twin.test"), unix.ECONNRESET)
	})
}

func TestFastOpenAndMPTCPGiveTheirNamesToo(t *testing.T) {
	eachFamily(t, func(t *testing.T, f bed.Family) {
		task := allow(t, "ok.test")
		address := at(resolve(t, task, f, "ok.test"), 443)
		multipath, fastOpen := task.Dialer(), task.Dialer()
		multipath.SetMultipathTCP(true)
		fastOpen.Control = func(network, address string, raw syscall.RawConn) (err error) {
			if err = task.Control(network, address, raw); err == nil {
				_ = raw.Control(func(fd uintptr) {
					err = errors.Join(unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1), unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_FASTOPEN_CONNECT, 1))
				})
			}
			return err
		}
		for way, dialer := range map[string]*net.Dialer{"MPTCP": multipath, "Fast Open": fastOpen} {
			far := h.Watch(t)
			for _, name := range []string{"twin.test", "ok.test"} {
				conn, err := dialer.Dial("tcp", address)
				h.Must(t, err)
				if err := get(secure(conn, name), name); (err == nil) != (name == "ok.test") || far.Saw("twin") {
					t.Errorf("%s to %s: %v; arrived: %v", way, name, err, far.Saw("twin"))
				}
				_ = conn.Close()
			}
		}
	})
}

// A task can change the pages behind a segment after the daemon has read them.
func TestJudgedBytesCannotBeSwapped(t *testing.T) {
	task := allow(t, "ok.test:80")
	conn := dial(t, task, "tcp", at(resolve(t, task, bed.V4, "ok.test"), 80)).(*net.TCPConn)
	nft(t, h.Bed.InFar, "chain in { type filter hook input priority 0; tcp dport 80 meta length > 70 numgen inc mod 1000 < 2 drop; }")
	far := h.Watch(t)
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	h.Must(t, err)
	size := copy(page, "GET / HTTP/1.0\r\nHost: ok.test\r\n\r\n")
	var pipe [2]int
	h.Must(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	_, err = unix.Vmsplice(pipe[1], []unix.Iovec{{Base: &page[0], Len: uint64(size)}}, 0)
	h.Must(t, err)
	raw, _ := conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) { _, err = unix.Splice(pipe[0], nil, int(fd), nil, size, 0) })
	h.Must(t, err, unix.Close(pipe[0]), unix.Close(pipe[1]), conn.SetDeadline(time.Now().Add(h.Patience)))

	h.Eventually(t, func() error { return h.Unless(far.Saw("Host: ok.test"), "the first copy did not arrive") })
	copy(page, "GET / HTTP/1.0\r\nHost: no.test")
	if reply, err := io.ReadAll(conn); !strings.Contains(string(reply), "hello from ok.test") || far.Saw("no.test") {
		t.Errorf("got %q, %v", reply, err)
	}
}

func TestRequestWrittenJustBeforeExitArrives(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	far := h.Watch(t)
	h.Shared.Run(t, "", "--allow", "ok.test:80", "--", "bash", "-c", `printf 'GET /last-words HTTP/1.0\r\nHost: ok.test\r\n\r\n' >/dev/tcp/ok.test/80`).Finish(t).Want(t, 0)
	h.Eventually(t, func() error { return h.Unless(far.Saw("last-words"), "it did not arrive") })
}
