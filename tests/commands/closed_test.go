package commands

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func TestSandboxFiltersSystemCalls(t *testing.T) {
	script := fmt.Sprintf(`import ctypes, errno
c = ctypes.CDLL(None, use_errno=True)
for call in (%d, 40, 1, 0), (%[1]d, 38, 5, 0), (%[1]d, 16, 3, 6), (%[1]d, 16, 3, 0), (%[1]d, 1, 1, 0), (%d, 0, -3, 1), (%d, 1, 0), (%d, 0, 0x5412, 0), (%[4]d, 0, 0x100005412, 0), (%[4]d, 0, 0x5413, 0), (%d, 1):
    print("ok" if c.syscall(*map(ctypes.c_long, call)) >= 0 else errno.errorcode[ctypes.get_errno()], end=" ")`,
		unix.SYS_SOCKET, unix.SYS_KEYCTL, unix.SYS_IO_URING_SETUP, unix.SYS_IOCTL, unix.SYS_USERFAULTFD)
	h.Shared.Run(t, "", "/usr/bin/python3", "-c", script).Finish(t).Want(t, 0, "EAFNOSUPPORT EAFNOSUPPORT EPROTONOSUPPORT ok ok ENOSYS ENOSYS EPERM EPERM ENOTTY EPERM ")
	h.Shared.Run(t, "", "--isolation", "none", "/usr/bin/python3", "-c", script).Finish(t).Want(t, 0, "ENOTTY ENOTTY ENOTTY")
}

func TestSandboxKillsAProgramThatUsesOtherCalls(t *testing.T) {
	if where.Host(t); runtime.GOARCH == "amd64" {
		dir := h.Folder(t)
		h.Must(t, os.WriteFile(dir+"/a.c", []byte(`int main() { __asm__ volatile("int $0x80" : : "a"(20)); }`), 0o644))
		onHost(t, dir, "cc a.c").Want(t, 0)
		want := 128 + unix.SIGSYS
		if h.Finish(t, exec.Command(dir+"/a.out")).Status != 0 { // the kernel has no such calls
			want = 128 + unix.SIGSEGV
		}
		h.Shared.Run(t, dir, "./a.out").Finish(t).Want(t, int(want))
	}
}

// Under scan, too.
func TestSandboxReachesNoSocketOfTheHosts(t *testing.T) {
	mountOver(t, "/opt")
	dir := h.Folder(t)
	for _, path := range []string{"/opt/docker.sock", dir + "/docker.sock", "@/tmp/dbus-test"} {
		l, err := net.Listen("unix", path)
		h.Must(t, err)
		defer l.Close()
		_ = os.Chmod(path, 0o666) // an abstract one has no mode
		connect := fmt.Sprintf(`/usr/bin/python3 -c 'import socket; socket.socket(1).connect("%s".replace("@", "\0"))'`, path)
		shell(t, dir, connect).Finish(t).Want(t, 1, "Error")
		shell(t, dir, connect, "--allow", path).Finish(t).Want(t, 0)
	}
	shell(t, dir, `/usr/bin/python3 -c 'import socket; own = socket.socket(1); own.bind("\0own"); own.listen(); socket.socket(1).connect("\0own")'`).Finish(t).Want(t, 0)
}

func TestSandboxFollowsTheHostsResolvers(t *testing.T) {
	where.Host(t)
	// As NetworkManager has it: a link to a file that is replaced.
	etc, target := h.Folder(t), h.Folder(t)+"/resolv.conf"
	h.Must(t, os.WriteFile(target, []byte(bed.ResolvConf), 0o644), os.Symlink(target, etc+"/resolv.conf"))
	h.Must(t, unix.Mount("overlay", "/etc", "overlay", 0, fmt.Sprintf("lowerdir=%s:/etc", etc)))
	defer func() { h.Must(t, unix.Unmount("/etc", unix.MNT_DETACH)) }()
	run := shell(t, "", "probe lookup ok.test >/dev/null && echo ready; for i in $(seq 100); do grep -q 113.54 /etc/resolv.conf && probe lookup ok.test && exit; sleep .1; done; exit 1", "--allow", "ok.test")
	begin(t, run)
	far, next := h.Watch(t), filepath.Dir(target)+"/next"
	h.Must(t, os.WriteFile(next, []byte("nameserver "+bed.V4.OtherResolver), 0o644), os.Rename(next, target), run.Wait())
	if !far.SawTo(bed.V4.OtherResolver, 53) {
		t.Error("the new resolver was not asked")
	}
}
