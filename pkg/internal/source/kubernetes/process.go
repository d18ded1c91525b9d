package kubernetes

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/process"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
)

var errStopped = errors.New("its sandbox has stopped")

// cgroupOf returns the one that the kubelet made for a pod, under either of its drivers.
func cgroupOf(b *sandbox) (string, error) {
	own, err := cgroup.Of(b.pid)
	if _, dead := process.BirthOf(b.pid); errors.Is(dead, os.ErrNotExist) {
		return "", errStopped
	} else if err != nil {
		return "", err
	}
	for dir := own; dir != path.Dir(dir); dir = path.Dir(dir) {
		name := strings.ReplaceAll(strings.TrimSuffix(path.Base(dir), ".slice"), "_", "-")
		if strings.HasSuffix(name, "pod"+b.uid) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("its process is in the cgroup %s, which is not the pod's (the node must use cgroup v2 alone)", own)
}

// isFresh reports whether a sandbox has had no container but its own first one, or will have had within a moment.
func isFresh(b *sandbox) bool {
	began, err := beganAt(b.pid)
	return err == nil && time.Since(began) < hookPatience
}

func beganAt(pid int32) (time.Time, error) {
	birth, err := process.BirthOf(pid)
	ticks, bad := strconv.ParseInt(birth, 10, 64)
	const tick = 10 * time.Millisecond // on every architecture that Seamwall builds for
	var uptime unix.Timespec
	err = errors.Join(err, bad, unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime))
	return time.Now().Add(time.Duration(ticks+1)*tick - time.Duration(uptime.Nano())), err
}

// resolversOf returns those that the runtime gave a pod. Its containers can write that file, and
// whoever chooses the resolver chooses what an allowed name leads to, so one that has changed counts for nothing.
func resolversOf(b *sandbox, hostNetwork bool) (config resolvconf.Config) {
	began, err := beganAt(b.pid)
	if err != nil {
		return config
	}
	// Under gVisor or Kata, the first process's files are not the pod's.
	content := readUnchanged(b.resolv, began, b.ran)
	if b.resolv == "" {
		content = readUnchanged(fmt.Sprintf("/proc/%d/root%s", b.pid, resolvconf.Path), began, b.ran)
	}
	if content == "" {
		return config
	}
	config = resolvconf.Parse(content, "")
	config.Servers = slices.DeleteFunc(config.Servers, func(a netip.Addr) bool {
		return !hostNetwork && (a.WithZone("").IsLoopback() || a.WithZone("").IsUnspecified())
	})
	return config
}

func readUnchanged(path string, since time.Time, mayBeWritten bool) string {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return ""
	}
	f, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", fd))
	if err != nil {
		return ""
	}
	defer f.Close()
	content, _ := io.ReadAll(io.LimitReader(f, 1<<16)) // a part names fewer
	if unix.Fstat(fd, &stat) != nil || mayBeWritten && time.Unix(stat.Ctim.Unix()).After(since) {
		return ""
	}
	return string(content)
}
