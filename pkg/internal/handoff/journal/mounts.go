package journal

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// The file systems whose inode numbers last, and that answer without a network.
var lasting = []string{"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs"}

// volatile begins the name of a file system that is gone once it is unmounted.
const volatile = "tmpfs:"

const mountTable = "/proc/self/mountinfo"

// mounts is the daemon's own table of mounts.
type mounts struct {
	mu       sync.Mutex
	table    *os.File
	byDevice map[uint32][]*mountinfo.Info
	version  int
}

// openTable keeps the file from Go's own poller, which would take the changes that it signals.
func openTable() (*os.File, error) {
	fd, err := unix.Open(mountTable, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), mountTable), nil
}

// changed reports whether a table has changed since the last call, and waits that long for it to.
func changed(table *os.File, milliseconds int) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(table.Fd()), Events: unix.POLLPRI}}, milliseconds)
	return n > 0
}

// current returns the mounts of each device, and a number that changes when they do.
func (m *mounts) current() (map[uint32][]*mountinfo.Info, int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if changed(m.table, 0) || m.byDevice == nil {
		_, _ = m.table.Seek(0, io.SeekStart) // if this fails, so does the read
		all, err := mountinfo.GetMountsFromReader(m.table, nil)
		if err != nil {
			return m.byDevice, m.version
		}
		m.byDevice, m.version = map[uint32][]*mountinfo.Info{}, m.version+1
		for _, mount := range all {
			device := kernel.Device(mount.Major, mount.Minor)
			m.byDevice[device] = append(m.byDevice[device], mount)
		}
	}
	return m.byDevice, m.version
}

// Paths returns where the daemon may find a path of a device's file system, by its widest mount first.
func (j *Journal) Paths(device uint32, path string) (paths []string) {
	byDevice, _ := j.mounts.current()
	for _, mount := range slices.SortedStableFunc(slices.Values(byDevice[device]), func(a, b *mountinfo.Info) int { return len(a.Root) - len(b.Root) }) {
		if nofollow.Within(path, mount.Root) {
			paths = append(paths, filepath.Join(mount.Mountpoint, strings.TrimPrefix(path, mount.Root)))
		}
	}
	return paths
}

// identify returns a name for a device's file system that outlasts the device's
// number, and where it is mounted. The name is "" if it has none.
func (j *Journal) identify(device uint32, mounts []*mountinfo.Info) (system, mountPoint string) {
	for _, mount := range mounts {
		if !slices.Contains(lasting, mount.FSType) {
			break
		}
		if system := j.identifyMount(device, mount); system != "" {
			return system, mount.Mountpoint
		}
	}
	return "", ""
}

func (j *Journal) identifyMount(device uint32, mount *mountinfo.Info) string {
	f, err := nofollow.Open(mount.Mountpoint)
	if err != nil {
		return ""
	}
	defer f.Close()
	found, uuid, err := j.kernel.FileSystem(f.FD)
	if err != nil || found != device { // another mount may cover it
		return ""
	}
	var stat unix.Statfs_t
	switch {
	case mount.FSType == "tmpfs":
		return fmt.Sprintf("%s%x", volatile, uuid)
	case mount.FSType == "btrfs": // which did not always tell the kernel its UUID
		r, err := f.Reader()
		if err != nil {
			return ""
		}
		defer r.Close()
		const fsInfo, uuidAt = 0x8400941f, 16 // BTRFS_IOC_FS_INFO
		var info [1024]byte
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, r.Fd(), fsInfo, uintptr(unsafe.Pointer(&info))); errno != 0 {
			return ""
		}
		return fmt.Sprintf("uuid:%x", info[uuidAt:uuidAt+len(uuid)])
	case uuid != [16]byte{}:
		return fmt.Sprintf("uuid:%x", uuid)
	case unix.Fstatfs(f.FD, &stat) == nil:
		return fmt.Sprintf("fsid:%x", stat.Fsid.Val)
	}
	return ""
}
