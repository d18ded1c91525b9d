package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/seamwall/seamwall/vmtests/debian"
)

// WorkDir is where a guest sees Options.Share.
const WorkDir = "/run/work"

// forSpeed suits emulation: code at a random address would be translated again
// at each exec, and any clock but the TSC is a slow device.
const forSpeed = "mitigations=off norandmaps init_on_alloc=0 clocksource=tsc tsc=reliable"

// Options describe one boot.
type Options struct {
	Share   string    // a host folder that the guest sees, read-only, as WorkDir
	Script  string    // shell text, run as root in WorkDir
	Cmdline string    // added to the kernel's command line
	Output  io.Writer // the guest's console
	Disk    string    // a file that the guest gets as /dev/vda, once it has loaded virtio_blk
	Tap     string    // a tap of the host's that the guest gets as eth0, once it has loaded virtio_net
	// Systemd makes that the first process, with nothing but its journal running, and keeps changes to the root in memory.
	Systemd bool
	// Large gives it two cores and 6 GiB.
	Large bool
	// InTurns emulates those in one thread. With two, QEMU before 8.1 can go on running code that the kernel has since patched.
	InTurns bool
	// CountInstructions makes a nanosecond of the guest's clock one instruction.
	CountInstructions bool
}

// At loglevel 0 the kernel would keep even these to itself.
var crash = regexp.MustCompile(`\[ *\d+\.\d+\] (Kernel panic|Oops|BUG:|kernel BUG|general protection fault).*[^\r\n]`)

// Crash returns the first line of a console that tells of an oops or a panic, or "".
func Crash(console []byte) string { return string(crash.Find(console)) }

// Run boots the kernel, runs the script and returns its exit status. The guest
// has no network device but its Tap, and can change nothing on the host but its Disk.
func (k *Kernel) Run(ctx context.Context, opts Options) (int, error) {
	scratch, err := os.MkdirTemp("", "seamwall-vm-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)

	image, err := k.image()
	if err != nil {
		return 0, err
	}
	var modules []string
	if opts.Systemd {
		modules, opts.Cmdline = []string{"overlay"}, opts.Cmdline+" with_systemd=1"
	}
	initrd, err := k.writeInitrd(ctx, scratch, modules...)
	if err != nil {
		return 0, err
	}
	cache, err := debian.Cache()
	if err != nil {
		return 0, err
	}
	script := fmt.Sprintf("export HOME=/tmp PATH=/usr/sbin:/usr/bin:/sbin:/bin %s=%q\ncd %s\n%s\n", debian.CacheVariable, cache, WorkDir, opts.Script)
	if err := os.WriteFile(filepath.Join(opts.Share, "command"), []byte(script), 0o644); err != nil {
		return 0, err
	}

	statusFile := filepath.Join(scratch, "status")
	// Emulation is the default because it works everywhere, nested or not.
	accel := []string{"-accel", "tcg", "-cpu", "qemu64"}
	memory := "2048"
	switch {
	case opts.CountInstructions:
		accel, memory = append(accel, "-icount", "shift=0,sleep=off"), "4096"
	case os.Getenv("VMTEST_KVM") != "":
		accel = []string{"-accel", "kvm", "-cpu", "host"}
	case opts.InTurns:
		accel = []string{"-accel", "tcg,thread=single", "-cpu", "max"}
	case opts.Large: // programs that are built on Bun need a later processor
		accel = []string{"-accel", "tcg", "-cpu", "max"}
	}
	if opts.Large {
		accel, memory, opts.Cmdline = append(accel, "-smp", "2"), "6144", "loglevel=3 "+opts.Cmdline
	}
	args := append(accel, "-m", memory, "-nic", "none", "-nodefaults", "-display", "none", "-no-reboot",
		"-serial", "stdio", "-serial", "file:"+statusFile, "-kernel", image, "-initrd", initrd,
		"-append", "console=ttyS0 quiet loglevel=1 oops=panic panic=-1 "+forSpeed+" "+opts.Cmdline)
	for tag, path := range map[string]string{"root": "/", "kernel": k.dir, "work": opts.Share} {
		args = append(args, "-virtfs", fmt.Sprintf("local,path=%s,mount_tag=%s,security_model=none,readonly=on,multidevs=remap",
			strings.ReplaceAll(path, ",", ",,"), tag))
	}
	if opts.Disk != "" {
		args = append(args, "-drive", "if=virtio,format=raw,file="+strings.ReplaceAll(opts.Disk, ",", ",,"))
	}
	if opts.Tap != "" {
		args = append(args, "-netdev", "tap,id=net,script=no,downscript=no,ifname="+opts.Tap, "-device", "virtio-net-pci,netdev=net,romfile=")
	}
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", args...)
	qemu.Stdout, qemu.Stderr = opts.Output, opts.Output
	if err := qemu.Run(); err != nil {
		return 0, fmt.Errorf("qemu: %w", errors.Join(ctx.Err(), err))
	}

	text, err := os.ReadFile(statusFile)
	if err != nil {
		return 0, err
	}
	status, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return 0, errors.New("the guest stopped before its command ended")
	}
	return status, nil
}
