package hello

import (
	"errors"
	"testing"
)

var anyNames = map[string]string{
	"SSH-2.0-OpenSSH\r\n": "", "PING\r\n": "", "GET key\r\n": "", "\x00\x00\x00\x08\x04\xd2\x16\x2f": "", "\x16\x01": "", "EHLO": "",
	"GET / HTTP/1.0\r\n\r\n":                              "",
	"GET / HTTP/1.1\r\nHost: a.test:80\r\n\r\n":           "a.test",
	"GET / HTTP/1.1\r\nHost: [2001:db8::1]\r\n\r\n":       "2001:db8::1",
	"GET http://a.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n": "a.test",
	"CONNECT a.test:443 HTTP/1.1\r\nHost: b.test\r\n\r\n": "a.test",
	"GE":                   "more",
	"GET / HTTP/1.1\r\nHo": "more",
	"\x16\x03":             "more",
	"\r\nGET / HTTP/1.1\r\nHost: a.test\r\n\r\n":             "unclear",
	"get / HTTP/1.1\r\nHost: a.test\r\n\r\n":                 "unclear",
	"GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n": "unclear",
}

func TestAnyName(t *testing.T) {
	for stream, want := range anyNames {
		got, err := AnyName([]byte(stream))
		if errors.Is(err, ErrIncomplete) {
			got = "more"
		} else if err != nil {
			got = "unclear"
		}
		if got != want {
			t.Errorf("%q: got %q", stream, got)
		}
	}
}

// A name that the strict readers find is never missed.
func FuzzAnyName(f *testing.F) {
	for stream := range anyNames {
		f.Add([]byte(stream))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		strict := Host
		if IsTLS(stream) {
			strict = ServerName
		}
		got, err := AnyName(stream)
		if want, unfound := strict(stream); unfound == nil && want != "" && want[0] != '[' && want[0] != ']' && got == "" && err == nil {
			t.Errorf("%q was missed", want)
		}
	})
}
