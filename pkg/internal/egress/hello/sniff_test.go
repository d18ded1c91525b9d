package hello

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

// script is a connection that reads from one place and writes to another.
type script struct {
	net.Conn
	io.Reader
	io.Writer
}

func (s script) Read(b []byte) (int, error)  { return s.Reader.Read(b) }
func (s script) Write(b []byte) (int, error) { return s.Writer.Write(b) }

func realHello(name string) []byte {
	var sent bytes.Buffer
	_ = tls.Client(script{Reader: strings.NewReader(""), Writer: &sent}, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
	return sent.Bytes()
}

func TestServerName(t *testing.T) {
	hello := realHello("ok.test")
	if name, err := ServerName(hello); name != "ok.test" {
		t.Fatalf("got %q, %v", name, err)
	}
	for size := range hello {
		if _, err := ServerName(hello[:size]); !errors.Is(err, ErrIncomplete) {
			t.Fatalf("after %d bytes: %v", size, err)
		}
	}
	// Turning the extension for point formats into a second server name.
	twice := bytes.Replace(hello, []byte{0, 11, 0, 2, 1, 0}, []byte{0, 0, 0, 2, 1, 0}, 1)
	for what, stream := range map[string][]byte{"no name": realHello(""), "two names": twice, "empty record": {22, 3, 1, 0, 0}, "SSLv2": {22, 2}, "not a hello": {22, 3, 1, 0, 1, 2}} {
		if name, err := ServerName(stream); !errors.Is(err, errNoName) {
			t.Errorf("%s: got %q, %v", what, name, err)
		}
	}
}

func TestHost(t *testing.T) {
	for request, want := range map[string]any{
		"GET / HTTP/1.1\r\nhost:  ok.test:8080 \r\n\r\nbody":     "ok.test",
		"OPTIONS * HTTP/1.0\nHost: ok.test\n\n":                  "ok.test",
		"GET http://OK.test/x HTTP/1.1\r\nHost: ok.test\r\n\r\n": "ok.test",
		"GE":                                  ErrIncomplete,
		"GET / HTTP/1.1\r\nHost: ok.test\r\n": ErrIncomplete,
		"\x00\x00\x00\x08":                    errNoName,
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":    errNoName,
		"CONNECT other.test:443 HTTP/1.1\r\nHost: ok.test\r\n\r\n":             errNoName,
		"GET http://ok.test@other.test/ HTTP/1.1\r\nHost: ok.test\r\n\r\n":     errNoName,
		"GET / HTTP/1.1\r\nHost : other.test\r\nHost: ok.test\r\n\r\n":         errNoName,
		"GET / HTTP/1.1\r\nX: a\rHost: other.test\r\nHost: ok.test\r\n\r\n":    errNoName,
		"GET / HTTP/1.1\r\nX: a\r\n Host: other.test\r\nHost: ok.test\r\n\r\n": errNoName,
		"GET / HTTP/1.1\r\nHost: ok.test:80@other.test\r\n\r\n":                errNoName,
	} {
		name, err := Host([]byte(request))
		if wantErr, _ := want.(error); !errors.Is(err, wantErr) || err == nil && name != want {
			t.Errorf("%q: got %q, %v; want %v", request, name, err, want)
		}
	}
}

// Whatever name is found, a real server finds the same or refuses the bytes.

func FuzzServerName(f *testing.F) {
	f.Add(realHello("ok.test"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		name, err := ServerName(stream)
		if err != nil {
			return
		}
		_ = tls.Server(script{Reader: bytes.NewReader(stream), Writer: io.Discard}, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				if hello.ServerName != name {
					t.Fatalf("we read %q, and crypto/tls %q", name, hello.ServerName)
				}
				return nil, io.EOF
			},
		}).Handshake()
	})
}

func FuzzHost(f *testing.F) {
	f.Add([]byte("GET http://ok.test/ HTTP/1.1\r\nHost: ok.test:80\r\nX: y\r\n\r\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		name, err := Host(stream)
		request, theirErr := http.ReadRequest(bufio.NewReader(bytes.NewReader(stream)))
		if err != nil || theirErr != nil {
			return
		}
		if theirs, _, _ := strings.Cut(request.Host, ":"); !strings.EqualFold(theirs, name) {
			t.Fatalf("we read %q, and net/http %q", name, request.Host)
		}
	})
}
