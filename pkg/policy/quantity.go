package policy

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time, written as 90m or 1h30m.
type Duration time.Duration

var days = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

// ParseDuration reads a positive duration. It knows Go's units, and d for days.
func ParseDuration(s string) (Duration, error) {
	compact := strings.ToLower(strings.Join(strings.Fields(s), ""))
	if _, err := strconv.ParseFloat(compact, 64); err == nil {
		return 0, fmt.Errorf("duration %s has no unit (write %ss or %sm)", quote(s), clip(compact), clip(compact))
	}
	if m := days.FindStringSubmatch(compact); m != nil {
		n, _ := strconv.Atoi(m[1])
		compact = fmt.Sprintf("%dh%s", n*24, m[2])
	}
	d, err := time.ParseDuration(compact)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%s is not a positive duration (write it like 90m or 1h30m)", quote(s))
	}
	return Duration(d), nil
}

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(b []byte) (err error) {
	*d, err = ParseDuration(string(b))
	return err
}

// Size is a number of bytes, written as 10MB or 10MiB.
type Size uint64

var sizeUnits = []struct {
	name  string
	bytes Size
}{
	{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9},
	{"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"kB", 1e3}, {"B", 1},
}

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*([A-Za-z]*)$`)

func parseSize(s string) (Size, error) {
	m := sizeSyntax.FindStringSubmatch(strings.TrimSpace(s))
	if m == nil {
		return 0, fmt.Errorf("%s is not a size (write it like 10MB or 10MiB)", quote(s))
	}
	n, _ := strconv.ParseFloat(m[1], 64)
	for _, unit := range sizeUnits {
		// Kubernetes writes Mi for MiB, and a bare number is bytes.
		if !strings.EqualFold(m[2], unit.name) && !strings.EqualFold(m[2]+"B", unit.name) {
			continue
		}
		bytes := math.Round(n * float64(unit.bytes))
		if bytes < 1 || bytes > 1<<52 {
			return 0, fmt.Errorf("size %s is not between 1B and 4096TiB", quote(s))
		}
		return Size(bytes), nil
	}
	return 0, fmt.Errorf("unknown unit %s (use B, kB, MB, GB, KiB, MiB or GiB)", quote(m[2]))
}

func (s Size) String() string {
	for _, unit := range sizeUnits {
		if s >= unit.bytes && s%unit.bytes == 0 {
			return fmt.Sprintf("%d%s", s/unit.bytes, unit.name)
		}
	}
	return "0B"
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(b []byte) (err error) {
	*s, err = parseSize(string(b))
	return err
}

// Rate is a number of bytes per second, written as 1MiB/s.
type Rate uint64

func parseRate(s string) (Rate, error) {
	size, per, _ := strings.Cut(s, "/")
	if !strings.EqualFold(strings.TrimSpace(per), "s") {
		return 0, fmt.Errorf("%s is not a rate (write bytes per second, like 1MiB/s)", quote(s))
	}
	n, err := parseSize(size)
	return Rate(n), err
}

func (r Rate) String() string { return Size(r).String() + "/s" }

// MarshalText implements encoding.TextMarshaler.
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Rate) UnmarshalText(b []byte) (err error) {
	*r, err = parseRate(string(b))
	return err
}
