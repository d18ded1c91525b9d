package hello

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
)

// accepted returns the bytes of a stream that a ProxyReader would pass on, up to any tunnel, and the hosts that they ask for.
func accepted(stream []byte, step int) (passed []byte, hosts []string) {
	var reader ProxyReader
	for end := 0; end < len(stream); {
		end = min(len(stream), end+step)
		for {
			next := reader
			part, err := next.Next(stream[len(passed):end])
			if errors.Is(err, ErrIncomplete) {
				break
			} else if err != nil {
				return passed, hosts
			}
			if reader, passed = next, stream[:len(passed)+part.Size]; part.Kind == Request || part.Kind == Connect {
				hosts = append(hosts, part.Target.Host)
			}
			if part.Kind == Connect {
				return passed, hosts
			}
		}
	}
	return passed, hosts
}

var proxyStreams = map[string]string{
	"CONNECT ok.test:443 HTTP/1.1\r\nHost: ok.test:443\r\n\r\n":                                                               "ok.test",
	"GET http://A.test/ HTTP/1.1\r\nHost: a.test\r\n\r\nGET http://[2001:db8::1]:81/?x HTTP/1.0\r\n\r\n":                      "a.test 2001:db8::1",
	"PUT http://a.test/ HTTP/1.1\r\nContent-Length: 5\r\n\r\nGET /GET http://b.test HTTP/1.1\r\n\r\n":                         "a.test b.test",
	"PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\nGET http://b.test HTTP/1.1\r\n\r\n": "a.test b.test",
	"PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n":                                  "",
	"GET http://a.test/ HTTP/1.1\r\nContent-Length: 9\r\n\r\n":                                                                "",
	"GET http://a.test\\@b.test/ HTTP/1.1\r\n\r\n":                                                                            "",
	"GET http://a.test/ HTTP/1.1\nHost: a.test\n\n":                                                                           "",
}

func TestProxyReaderFindsEveryTarget(t *testing.T) {
	for stream, want := range proxyStreams {
		for _, step := range []int{1, 7, len(stream)} {
			if _, hosts := accepted([]byte(stream), step); strings.Join(hosts, " ") != want {
				t.Errorf("%q in steps of %d: got %q, want %q", stream, step, hosts, want)
			}
		}
	}
}

// A proxy that is built on net/http must find no other requests in what is passed on.
func FuzzProxyReader(f *testing.F) {
	for stream := range proxyStreams {
		f.Add([]byte(stream), uint8(3))
	}
	f.Fuzz(func(t *testing.T, stream []byte, step uint8) {
		passed, hosts := accepted(stream, int(step)+1)
		for proxy, i := bufio.NewReader(bytes.NewReader(passed)), 0; ; i++ {
			request, err := http.ReadRequest(proxy)
			if err != nil {
				return
			}
			if i >= len(hosts) || !strings.EqualFold(request.URL.Hostname(), hosts[i]) {
				t.Fatalf("request %d is for %q, and the reader saw %q", i, request.URL.Host, hosts)
			}
			if _, err := io.Copy(io.Discard, request.Body); err != nil {
				return
			}
		}
	})
}

func TestFirstBytesOfATunnel(t *testing.T) {
	for first, passes := range map[string]bool{
		"\x00\x00\x00\x08\x04\xd2\x16/": true, " \x00\x00\x01\x85\xae": true, "\xb5\x00": true, "SSH-2.0-OpenSSH_9.2 Debian-2\r\n": true,
		"EHLO client.test\r\n": true, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n": true,
		"EHLO http://other.test/ HTTP/1.0\r\n\r\n": false, "GET http://other.test/ HTTP/1.0\x00\r\n\r\n": false,
	} {
		reader := ProxyReader{tunnel: Target{"ok.test", 25}}
		if part, err := reader.Next([]byte(first)); (err == nil && part.Kind == TunnelOther) != passes {
			t.Errorf("%q: got %+v, %v", first, part, err)
		}
	}
}
