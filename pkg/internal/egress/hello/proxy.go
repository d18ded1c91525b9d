package hello

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Target is what a proxy is asked to reach.
type Target struct {
	Host string
	Port uint16
}

// A Kind says what a Part is.
type Kind int

// The kinds. After TunnelTLS or TunnelOther, a proxy can read no further request:
// if it has refused the tunnel, those bytes make it end the connection.
const (
	Request       Kind = iota + 1 // the head of one for an absolute URL
	Connect                       // the head of a CONNECT
	Body                          // bytes that the proxy only passes on
	Framing                       // what lies around the chunks of a body
	TunnelRequest                 // the head of a request inside a tunnel
	TunnelTLS
	TunnelOther
)

// A Part is the next bytes of what a client sends to an HTTP proxy.
type Part struct {
	Kind   Kind
	Size   int
	Target Target // of a Request or Connect
	Secure bool   // a Request is for an https URL
	Name   string // the Host of a TunnelRequest, or the server name of a TunnelTLS
}

// A ProxyReader divides a client's bytes into parts, as a proxy would. Wherever
// proxies could disagree, it fails. Its zero value is at the start of a connection.
type ProxyReader struct {
	tunnel     Target
	body       uint64 // bytes that are left of a body or a chunk
	chunked    bool
	afterChunk bool
}

// InBody reports whether the next part belongs to the latest request.
func (p *ProxyReader) InBody() bool { return p.body > 0 || p.chunked }

// Next returns the part that a stream begins with. The next call gets what follows it.
func (p *ProxyReader) Next(stream []byte) (Part, error) {
	switch {
	case len(stream) == 0:
		return Part{}, ErrIncomplete
	case p.body > 0:
		size := min(p.body, uint64(len(stream)))
		p.body -= size
		return Part{Kind: Body, Size: int(size)}, nil
	case p.chunked:
		return p.nextChunk(stream)
	case p.tunnel == Target{}:
		return p.nextRequest(stream)
	case IsTLS(stream):
		name, err := ServerName(stream)
		if errors.Is(err, ErrIncomplete) {
			return Part{}, err
		}
		return Part{Kind: TunnelTLS, Name: name}, nil
	case noRequest.Match(stream[:min(len(stream), 512)]):
		return Part{Kind: TunnelOther}, nil
	case len(stream) < 512 && unfinishedLine.Match(stream):
		return Part{}, ErrIncomplete
	}
	return p.nextRequest(stream)
}

var (
	// A first line with a byte that no method has, or with nothing that could name a host.
	noRequest      = regexp.MustCompile(`^( *[!-~]*[^\t-\r -~]|(?i:EHLO|HELO) [\w.\[\]-]+\r\n|PRI \* HTTP/2\.0\r\n|SSH-[!-~]*( [A-Za-z][^\x00-\x20:/]*)?\r?\n|[!-~]+\r?\n)`)
	unfinishedLine = regexp.MustCompile(`^[!-~][ -~]*\r?$`)
	authority      = regexp.MustCompile(`^(?:([A-Za-z0-9._-]+)|\[([0-9A-Fa-f:.]+)\])(?::([1-9]\d{0,4}))?$`)
	absoluteURL    = regexp.MustCompile(`^(?i:http(s?))://([^/?]*)`)
	chunkLine      = regexp.MustCompile(`^([0-9A-Fa-f]{1,15})\r\n`)
	partOfChunk    = regexp.MustCompile(`^[0-9A-Fa-f]{0,15}\r?$`)
	strictHead     = regexp.MustCompile(`^([^\x00\r\n]+\r\n)+\r\n$`)
)

func parseAuthority(s string, usualPort uint16) (Target, bool) {
	parts := authority.FindStringSubmatch(s)
	if parts == nil {
		return Target{}, false
	}
	port, err := strconv.ParseUint(cmp.Or(parts[3], strconv.Itoa(int(usualPort))), 10, 16)
	return Target{strings.ToLower(parts[1] + parts[2]), uint16(port)}, err == nil && port != 0
}

func (p *ProxyReader) nextRequest(stream []byte) (Part, error) {
	r, err := readRequest(stream)
	if err != nil {
		return Part{}, err
	}
	part, ok := Part{Size: r.size}, false
	switch url := absoluteURL.FindStringSubmatch(r.target); {
	case r.method == "CONNECT":
		part.Target, ok = parseAuthority(r.target, 0)
		part.Kind = Connect
	case url != nil:
		part.Kind, part.Secure = Request, url[1] != ""
		part.Target, ok = parseAuthority(url[2], map[bool]uint16{false: 80, true: 443}[part.Secure])
		// Inside a tunnel it is the tunnel's server that would get it.
		ok = ok && (p.tunnel == Target{} || p.tunnel == part.Target)
	case p.tunnel != Target{}:
		part.Kind, ok = TunnelRequest, r.target[0] == '/' && len(r.header["Host"]) == 1
	}
	for _, field := range r.header["Host"] {
		host, valid := parseAuthority(field, cmp.Or(part.Target.Port, p.tunnel.Port))
		if part.Kind == TunnelRequest {
			part.Name, ok = host.Host, ok && valid && host.Port == p.tunnel.Port
		} else {
			ok = ok && host.Host == part.Target.Host
		}
	}
	if !ok || !strictHead.Match(stream[:r.size]) || !p.expectBody(r) {
		return Part{}, errNoName
	}
	if part.Kind == Connect {
		p.tunnel = part.Target
	}
	return part, nil
}

// expectBody reports whether every proxy would find the same end of the request.
func (p *ProxyReader) expectBody(r request) bool {
	lengths, encodings := r.header["Content-Length"], r.header["Transfer-Encoding"]
	switch {
	case len(lengths)+len(encodings) > 1:
		return false
	case len(encodings) == 1:
		p.chunked = strings.EqualFold(encodings[0], "chunked")
		if !p.chunked || r.version != "1.1" {
			return false
		}
	case len(lengths) == 1:
		var err error
		if p.body, err = strconv.ParseUint(lengths[0], 10, 62); err != nil {
			return false
		}
	}
	// Some proxies take the body of these for the next request.
	return p.body == 0 && !p.chunked || !slices.Contains([]string{"CONNECT", "GET", "HEAD", "TRACE"}, r.method)
}

// nextChunk knows neither extensions nor trailers.
func (p *ProxyReader) nextChunk(stream []byte) (Part, error) {
	const newline = "\r\n"
	expectNewline := func(at int) error {
		switch rest := string(stream[at:min(len(stream), at+2)]); {
		case rest == newline:
			return nil
		case strings.HasPrefix(newline, rest):
			return ErrIncomplete
		}
		return errNoName
	}
	if p.afterChunk {
		err := expectNewline(0)
		p.afterChunk = err != nil
		return Part{Kind: Framing, Size: len(newline)}, err
	}
	line := chunkLine.FindSubmatch(stream[:min(len(stream), 17)])
	if line == nil && len(stream) < 17 && partOfChunk.Match(stream) {
		return Part{}, ErrIncomplete
	} else if line == nil {
		return Part{}, errNoName
	}
	size, _ := strconv.ParseUint(string(line[1]), 16, 64) // it has 15 digits at most
	if size > 0 {
		p.body, p.afterChunk = size, true
		return Part{Kind: Framing, Size: len(line[0])}, nil
	}
	err := expectNewline(len(line[0]))
	p.chunked = err != nil
	return Part{Kind: Framing, Size: len(line[0]) + len(newline)}, err
}
