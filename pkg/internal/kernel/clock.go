package kernel

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Now returns the boot clock in nanoseconds, which is the programs' clock.
func Now() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return uint64(now.Nano())
}

// NowSeconds returns the boot clock in seconds.
func NowSeconds() uint32 { return uint32(Now() / 1e9) }

// checkClock refuses a process whose boot clock is not the programs'.
func checkClock() error {
	offsets, _ := os.ReadFile("/proc/self/timens_offsets") // absent where the kernel has no time namespaces
	for line := range strings.Lines(string(offsets)) {
		if f := strings.Fields(line); len(f) == 3 && f[0] == "boottime" && (f[1] != "0" || f[2] != "0") {
			return errors.New("this process is in a time namespace whose boot clock is not the kernel's, so no pause, grant or TTL would end on time (run it in the host's)")
		}
	}
	return nil
}
