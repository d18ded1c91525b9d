package handoff

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// Within quietFor, a terminal is told of a file once, and of at most maxTold files.
const quietFor, maxTold = 2 * time.Second, 5

// terminals tell people why their commands were refused. Only the reader of attempts uses them.
type terminals struct {
	since time.Time
	told  map[string]map[string]bool
}

var terminalName = regexp.MustCompile(`^(pts|tty[A-Za-z]*)\d+$`)

func (ts *terminals) tell(a kernel.Attempt, e *event.Event) {
	// The terminal of an older one may be someone else's by now.
	if e.Kind != event.KindHandoff || !a.Refused || !a.Cause.IsHosts() || !terminalName.MatchString(a.Terminal) || kernel.Now()-a.At > uint64(quietFor) {
		return
	}
	if time.Since(ts.since) > quietFor {
		ts.since, ts.told = time.Now(), map[string]map[string]bool{}
	}
	name := fmt.Sprint(a.Terminal, "/", a.TerminalDevice)
	if ts.told[name] == nil {
		ts.told[name] = map[string]bool{}
	}
	if told := ts.told[name]; !told[a.Path] && len(told) < maxTold {
		told[a.Path] = true
		writeTo(a, "\r"+describe.Handoff(e)+"\r\n")
	}
}

// writeTo gives up rather than wait for a terminal, and on one that is another container's.
func writeTo(a kernel.Attempt, line string) {
	path, isPseudo := "/dev/"+strings.Replace(a.Terminal, "pts", "pts/", 1), strings.HasPrefix(a.Terminal, "pts")
	var s unix.Stat_t
	if unix.Lstat(path, &s) != nil || s.Mode&unix.S_IFMT != unix.S_IFCHR || isPseudo && kernel.Device(int(unix.Major(s.Dev)), int(unix.Minor(s.Dev))) != a.TerminalDevice {
		return
	}
	if fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(fd, []byte(line))
		_ = unix.Close(fd)
	}
}
