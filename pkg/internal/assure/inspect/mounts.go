package inspect

import (
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

const maxTable = 4 << 20

// A mount is one that a process has.
type mount struct {
	*mountinfo.Info
	host string // where the host has the same folder; "" if it is the sandbox's own
}

func (m mount) isWritable() bool { return slices.Contains(strings.Split(m.Options, ","), "rw") }

// mayHang is for file systems that are served by a process, which may be the task's, or over a network.
func (m mount) mayHang() bool {
	kind, _, _ := strings.Cut(m.FSType, ".")
	return slices.Contains([]string{"fuse", "fuseblk", "nfs", "nfs4", "cifs", "smb3", "ceph", "autofs"}, kind)
}

func (m mount) isKernels() bool {
	return slices.Contains([]string{"proc", "sysfs", "cgroup", "cgroup2", "bpf", "devpts", "devtmpfs", "mqueue", "debugfs", "tracefs", "securityfs", "nsfs"}, m.FSType)
}

type table []mount

func readTable(file string) (all []*mountinfo.Info, _ error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return mountinfo.GetMountsFromReader(io.LimitReader(f, maxTable), nil)
}

// tableOf returns the mounts of a process that no later one covers.
func tableOf(p *process, hosts []*mountinfo.Info) (t table, _ error) {
	all, err := readTable(p.path("mountinfo"))
	byID, covered := map[int]*mountinfo.Info{}, map[int]bool{}
	for _, m := range all {
		byID[m.ID] = m
	}
	byDevice := map[[2]int][]*mountinfo.Info{}
	for _, h := range hosts {
		byDevice[[2]int{h.Major, h.Minor}] = append(byDevice[[2]int{h.Major, h.Minor}], h)
	}
	for _, m := range all {
		if parent := byID[m.Parent]; parent != nil && parent != m && parent.Mountpoint == m.Mountpoint {
			covered[parent.ID] = true
		}
	}
	for _, m := range all {
		found, widest := mount{Info: m}, len(m.Root)+1
		for _, h := range byDevice[[2]int{m.Major, m.Minor}] {
			if nofollow.Within(m.Root, h.Root) && len(h.Root) < widest {
				found.host, widest = path.Join(h.Mountpoint, strings.TrimPrefix(m.Root, h.Root)), len(h.Root)
			}
		}
		// A container's root is on the host too, and is nobody else's.
		if m.Mountpoint == "/" && found.host != "/" {
			found.host = ""
		}
		if !covered[m.ID] {
			t = append(t, found)
		}
	}
	return t, err
}

// at returns the mount that a path is on.
func (t table) at(file string) mount {
	found := mount{Info: new(mountinfo.Info)}
	for _, m := range t {
		if nofollow.Within(file, m.Mountpoint) && len(m.Mountpoint) >= len(found.Mountpoint) {
			found = m
		}
	}
	return found
}

// hostPath returns where the host has a file of a mount that it shares.
func (m mount) hostPath(file string) string {
	return path.Join(m.host, strings.TrimPrefix(file, m.Mountpoint))
}
