package policy

import (
	"fmt"
	"strconv"
	"strings"
)

// A PortRange is the ports from First to Last, both included. Its zero value
// means that no port was given.
type PortRange struct {
	First, Last uint16
}

var anyPort = PortRange{1, 65535}

func parsePorts(s string) (PortRange, error) {
	s = strings.TrimSpace(s)
	if strings.EqualFold(s, "any") || s == "*" {
		return anyPort, nil
	}
	firstText, lastText, isRange := strings.Cut(s, "-")
	if !isRange {
		lastText = firstText
	}
	first, err1 := strconv.ParseUint(strings.TrimSpace(firstText), 10, 32)
	last, err2 := strconv.ParseUint(strings.TrimSpace(lastText), 10, 32)
	switch {
	case err1 != nil || err2 != nil:
		return PortRange{}, fmt.Errorf("%s is not a port (write a number, a range like 8000-8100, or any)", quote(s))
	case min(first, last) < 1 || max(first, last) > 65535:
		return PortRange{}, fmt.Errorf("port %s is outside 1-65535 (write any for every port)", clip(s))
	case first > last:
		return PortRange{}, fmt.Errorf("port range %s runs backwards (write %d-%d)", clip(s), last, first)
	}
	return PortRange{uint16(first), uint16(last)}, nil
}

// Contains reports whether port is in the range.
func (r PortRange) Contains(port uint16) bool { return r.First <= port && port <= r.Last }

func (r PortRange) String() string {
	switch {
	case r == anyPort:
		return "any"
	case r.First == r.Last:
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// MarshalJSON writes one port as a number, and anything else as a string.
func (r PortRange) MarshalJSON() ([]byte, error) {
	if r.First == r.Last {
		return []byte(r.String()), nil
	}
	return []byte(strconv.Quote(r.String())), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *PortRange) UnmarshalJSON(b []byte) (err error) {
	*r, err = parsePorts(strings.Trim(string(b), `"`))
	return err
}
