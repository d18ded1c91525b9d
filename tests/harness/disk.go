package harness

import (
	"os"
	"os/exec"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// A Disk is a file system that only one daemon's state is on.
type Disk struct{ dir string }

// OnOwnDisk is for a daemon that has not started yet.
func (d *Daemon) OnOwnDisk(t testing.TB) *Disk {
	t.Helper()
	script := `PATH=$PATH:/usr/sbin; modprobe -qa loop ext4 2>/dev/null || true; mkdir -m 700 "$0"; truncate -s 256M "$0.disk"; mkfs.ext4 -q -m 0 "$0.disk"; mount -o loop "$0.disk" "$0"; rm "$0.disk"`
	Finish(t, exec.Command("sh", "-ec", script, d.State)).Want(t, 0)
	t.Cleanup(func() {
		d.Call(t, "reset").Want(t, 0)
		Must(t, unix.Unmount(d.State, unix.MNT_DETACH))
	})
	return &Disk{d.State}
}

// Fill leaves no room, until the function that it returns is called.
func (d *Disk) Fill(t testing.TB) (mend func()) {
	t.Helper()
	filler, err := os.Create(d.dir + "/filler")
	Must(t, err)
	defer filler.Close()
	for size, at := int64(1<<26), int64(0); size >= 1024; {
		if unix.Fallocate(int(filler.Fd()), 0, at, size) == nil {
			at += size
		} else {
			size /= 2
		}
	}
	mend = sync.OnceFunc(func() { Must(t, os.Remove(filler.Name())) })
	t.Cleanup(mend)
	return mend
}

// Stall has every write wait, until the function that it returns is called.
func (d *Disk) Stall(t testing.TB) (mend func()) {
	t.Helper()
	Finish(t, exec.Command("/usr/sbin/fsfreeze", "-f", d.dir)).Want(t, 0)
	mend = sync.OnceFunc(func() { Finish(t, exec.Command("/usr/sbin/fsfreeze", "-u", d.dir)).Want(t, 0) })
	t.Cleanup(mend)
	return mend
}

// Pins returns the folder of the daemon's maps.
func (d *Daemon) Pins() string {
	if _, err := os.Stat(d.State + "/bpf/v1"); err == nil {
		return d.State + "/bpf/v1"
	}
	return "/sys/fs/bpf/" + d.Name() + "/v1"
}
