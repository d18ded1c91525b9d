package hello

import (
	"bufio"
	"bytes"
	"net/textproto"
	"net/url"
	"regexp"
	"strings"
)

var (
	startOfRequest = regexp.MustCompile(`^[A-Z-]{1,20}( |$)`)
	requestLine    = regexp.MustCompile(`^([A-Z-]+) ([^\x00-\x20]+) HTTP/(1\.[01])$`)
	// A folded line, or a space before the colon, which some servers would take for Host.
	ambiguousField = regexp.MustCompile(`\n[^:\n]*[ \t]`)
	hostAndPort    = regexp.MustCompile(`^([^:]+)(:\d*)?$`)
)

// A request is the head of one in HTTP/1.
type request struct {
	method, target, version string
	header                  textproto.MIMEHeader
	size                    int
}

func readRequest(stream []byte) (r request, err error) {
	if !startOfRequest.Match(stream[:min(len(stream), 21)]) {
		return r, errNoName
	}
	head, _, ended := bytes.Cut(stream, []byte("\n\r\n"))
	head, _, endedBare := bytes.Cut(head, []byte("\n\n"))
	if !ended && !endedBare {
		return r, ErrIncomplete
	}
	if r.size = len(head) + len("\n\r\n"); endedBare {
		r.size--
	}
	reader := textproto.NewReader(bufio.NewReader(bytes.NewReader(stream[:r.size])))
	line, _ := reader.ReadLine()
	words := requestLine.FindStringSubmatch(line)
	if r.header, err = reader.ReadMIMEHeader(); words == nil || err != nil || ambiguousField.Match(head) {
		return r, errNoName
	}
	r.method, r.target, r.version = words[1], words[2], words[3]
	return r, nil
}

// Host returns the name in the first request of HTTP/1, without its port.
func Host(stream []byte) (string, error) {
	r, err := readRequest(stream)
	if err != nil {
		return "", err
	}
	if r.method == "CONNECT" || len(r.header["Host"]) != 1 {
		return "", errNoName
	}
	host := hostAndPort.FindStringSubmatch(r.header.Get("Host"))
	if host == nil {
		return "", errNoName
	}
	// A server prefers the host in an absolute URL to the header.
	if r.target != "*" && r.target[0] != '/' {
		if u, err := url.Parse(r.target); err != nil || u.User != nil || !strings.EqualFold(hostAndPort.ReplaceAllString(u.Host, "$1"), host[1]) {
			return "", errNoName
		}
	}
	return host[1], nil
}
