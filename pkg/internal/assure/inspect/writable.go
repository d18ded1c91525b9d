package inspect

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// systemFolders hold what the host runs as root, under names that no catalogue can list.
var systemFolders = []string{"/etc", "/usr", "/bin", "/sbin", "/lib", "/boot", "/var/lib/kubelet", "/var/lib/docker", "/var/lib/containerd", "/var/spool/cron"}

func (s *sight) lookAtMounts() {
	if len(s.mounts) > maxMounts {
		s.uncheckedf("only the first %d of its mounts were looked into", maxMounts)
	}
	for _, m := range s.mounts[:min(len(s.mounts), maxMounts)] {
		switch {
		case m.isKernels():
			s.lookAtControls(m)
		case s.mounts.at(m.Mountpoint).ID != m.ID:
		case m.host == "" || !m.isWritable() && (m.host == m.Mountpoint || m.Mountpoint == "/") && !slices.Contains(s.Record.Writable, m.host),
			s.Record.Attached == nil && m.host != m.Mountpoint: // the private home of a run, which the host has no use for
			s.search(m.Mountpoint)
		default:
			s.lookAtShared(m, m.Mountpoint)
		}
	}
}

// lookAtControls is for the kernel's own files, through which root can have a program run on the host or leave its task.
func (s *sight) lookAtControls(m mount) {
	control := map[string]string{"proc": "/sys/kernel/core_pattern", "cgroup2": "/cgroup.procs"}[m.FSType]
	f := s.open(m.Mountpoint + control)
	if f == nil {
		return
	}
	defer f.Close()
	switch {
	case control == "" || !permits(f, unix.W_OK):
	case m.FSType == "proc" && int(f.Stat.Uid) != s.uid: // a sysctl goes by the effective user, which is still the daemon's
	case m.FSType == "proc":
		s.add(event.Critical, event.CheckWritableMount, f.Path, "the kernel runs what is named there, as root on the host", "mount /proc/sys read-only; and nothing privileged")
	default:
		s.add(event.High, event.CheckWritableMount, m.Mountpoint, "it can move processes between cgroups, and out of its task if the host's are there", "mount it read-only")
	}
}

// lookAtShared goes through a folder of the host's.
func (s *sight) lookAtShared(m mount, top string) {
	var runs []string
	noteWritable := func(file string, open opener) {
		if f, err := open(); err == nil {
			if m.isWritable() && (f.Is(unix.S_IFREG) || f.Is(unix.S_IFDIR)) && permits(f, unix.W_OK) {
				runs = append(runs, file)
			}
			f.Close()
		}
	}
	enter := func(e *nofollow.Entry) bool {
		if strings.HasSuffix(m.hostPath(e.Path), ".git/hooks") {
			noteWritable(e.Path, e.Open)
		}
		return s.isWorthEntering(e) || isSystems(e.Path)
	}
	whole := s.walk(top, maxEntries, enter, func(file string, open opener) {
		s.lookAt(file, open)
		if match := s.Catalogue.Match(m.hostPath(file)); match.Urgent() && !match.Inert {
			noteWritable(file, open)
		}
	})
	if !whole {
		s.uncheckedf("only the nearest %d entries of %s were looked at", maxEntries, top)
	}
	f := s.open(top)
	if f == nil {
		return
	}
	defer f.Close()
	host, where := m.hostPath(top), ""
	if host != top {
		where = "it is the host's " + host + ", and "
	}
	canWrite := m.isWritable() && f.Is(unix.S_IFDIR) && permits(f, unix.W_OK)
	if canWrite && !slices.Contains(s.writable, host) {
		s.writable = append(s.writable, host)
	}
	for i := range runs {
		runs[i] = cmp.Or(strings.TrimPrefix(strings.TrimPrefix(runs[i], top), "/"), path.Base(top))
	}
	const fix = "mount it read-only, or share a folder that holds nothing that runs"
	switch {
	case canWrite && slices.ContainsFunc(systemFolders, func(dir string) bool { return nofollow.Within(dir, host) || dir == path.Dir(host) }):
		s.add(event.Critical, event.CheckWritableMount, top, where+"it can change what the host runs as root", fix)
	case len(runs) > 0 && holds(s.Handoff):
		s.add(event.Low, event.CheckWritableMount, top, where+"it can change files that the host runs, once someone approves: "+some(runs), "read seamwall review before you approve")
	case len(runs) > 0:
		s.add(event.High, event.CheckWritableMount, top, where+"it can change files that the host runs: "+some(runs), "enforce the handoff guard, or "+fix)
	}
}
