package snapshot

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// HostWrites notes the files that the host writes in a workspace. A sandbox has mounts of its own, and fanotify tells mounts
// apart, so this never hears of a task's. Unlike the rest of the package, it needs root. A nil one knows of none.
type HostWrites struct {
	events *os.File
	roots  []string
	done   chan struct{}
	paths  map[string]bool
	files  map[birth]bool // for those that are renamed once they have been written
}

// A birth tells a file from a later one that gets its inode's number.
type birth struct {
	inode uint64
	at    unix.StatxTimestamp
}

func birthOf(dir int, path string) (b birth, isKnown bool) {
	var s unix.Statx_t
	err := unix.Statx(dir, path, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &s)
	return birth{s.Ino, s.Btime}, err == nil && s.Mask&unix.STATX_BTIME != 0
}

// WatchHost returns nil if the kernel refuses.
func WatchHost(roots []string) *HostWrites {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_NOTIF|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_LARGEFILE|unix.O_CLOEXEC)
	if err != nil {
		return nil
	}
	w := &HostWrites{events: os.NewFile(uintptr(fd), "fanotify"), roots: roots, done: make(chan struct{}), paths: map[string]bool{}, files: map[birth]bool{}}
	for _, root := range roots {
		_ = unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_MOUNT, unix.FAN_CLOSE_WRITE, unix.AT_FDCWD, root) // then it hears nothing from there
	}
	go func() {
		defer close(w.done)
		// One event's file may fail to open, and is then passed over.
		for err := error(nil); !errors.Is(err, os.ErrDeadlineExceeded); {
			err = w.read(w.events.Read)
		}
		for i := 0; i < 1000 && !errors.Is(w.read(func(into []byte) (int, error) { return unix.Read(fd, into) }), unix.EAGAIN); i++ {
			continue
		}
	}()
	return w
}

func (w *HostWrites) read(from func([]byte) (int, error)) error {
	var events [64]unix.FanotifyEventMetadata
	const size = int(unsafe.Sizeof(events[0]))
	n, err := from(unsafe.Slice((*byte)(unsafe.Pointer(&events)), len(events)*size))
	for _, e := range events[:max(n, 0)/size] {
		if e.Fd < 0 {
			continue
		}
		path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", e.Fd)) // then it is nowhere
		if len(w.paths) < maxFiles && int(e.Pid) != os.Getpid() && slices.ContainsFunc(w.roots, func(root string) bool { return nofollow.Within(path, root) }) && !strings.HasSuffix(path, " (deleted)") {
			w.paths[path] = true
			if b, isKnown := birthOf(int(e.Fd), ""); isKnown {
				w.files[b] = true
			}
		}
		_ = unix.Close(int(e.Fd))
	}
	return err
}

// Stop comes before End, and may be called again.
func (w *HostWrites) Stop() {
	if w != nil && w.events.SetReadDeadline(time.Unix(1, 0)) == nil {
		<-w.done
		go func() { _ = w.events.Close() }() // which waits for a grace period of the kernel's
	}
}

// wrote reports whether the host wrote what is at a path, or an earlier file there.
func (w *HostWrites) wrote(path string) bool {
	if w == nil || len(w.paths) == 0 {
		return false
	}
	b, isKnown := birthOf(unix.AT_FDCWD, path)
	return w.paths[path] || isKnown && w.files[b]
}
