//go:build guest

package soak

import (
	"time"

	"golang.org/x/sys/unix"

	h "github.com/seamwall/seamwall/tests/harness"
)

const inGuest = true

func init() { faults["step the clock"] = (*soak).stepClock }

// stepClock goes further than any task's TTL, or any address's.
func (s *soak) stepClock() {
	step := time.Duration(1+s.random.IntN(48)) * time.Hour * time.Duration(1-2*s.random.IntN(2))
	for _, by := range []time.Duration{step, -step} {
		now := unix.NsecToTimeval(time.Now().Add(by).UnixNano())
		h.Must(s, unix.Settimeofday(&now))
		time.Sleep(3 * time.Second)
	}
}
