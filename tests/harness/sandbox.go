package harness

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
)

// A Point is where a test's tasks are enforced.
type Point string

// The points.
const (
	AtCgroup    Point = "cgroup"    // by run
	AtInterface Point = "interface" // by attach, on a veth alone
	AtBoth      Point = "both"      // by attach, as for a container
)

// At is the point for Task and Exec.
var At = AtCgroup

// OnlyAt skips a test of what the other points do not have.
func OnlyAt(t testing.TB, points ...Point) {
	t.Helper()
	if !slices.Contains(points, At) {
		t.Skipf("it does not apply at the %s", At)
	}
}

const pointVariable = "SEAMWALL_TEST_AT"

// AtEveryPoint is Main for each point in $SEAMWALL_TEST_AT, or else for all, each in a bed of its own.
func AtEveryPoint(m *testing.M) {
	points := strings.Split(cmp.Or(os.Getenv(pointVariable), "cgroup,interface,both"), ",")
	if At = Point(points[0]); len(points) == 1 && slices.Contains([]Point{AtCgroup, AtInterface, AtBoth}, At) {
		Main(m)
	} else if len(points) == 1 {
		log.Fatalf("unknown point %q (valid: cgroup, interface, both)", At)
	}
	var runs errgroup.Group
	if slices.Contains(os.Args, "-test.short") { // a guest has one core
		runs.SetLimit(1)
	}
	for _, point := range points {
		runs.Go(func() error {
			again := exec.Command("/proc/self/exe", os.Args[1:]...)
			again.Env = append(os.Environ(), pointVariable+"="+point)
			output, err := again.CombinedOutput()
			fmt.Printf("at the %s:\n%s", point, output)
			return err
		})
	}
	if runs.Wait() != nil {
		os.Exit(1)
	}
}

// CgroupMount returns where cgroup v2 is.
func CgroupMount() string {
	if _, err := os.Stat("/sys/fs/cgroup/unified"); err == nil {
		return "/sys/fs/cgroup/unified"
	}
	return "/sys/fs/cgroup"
}

// CgroupName returns a path in the hierarchy that nothing has.
func CgroupName() string { return "/" + filepath.Base(Bed.Dir) + unique("-") }

// NewCgroup makes a cgroup for the test, and returns its folder.
func NewCgroup(t testing.TB) string {
	t.Helper()
	dir := CgroupMount() + CgroupName()
	Must(t, os.Mkdir(dir, 0o755))
	t.Cleanup(func() { RemoveCgroup(t, dir) })
	return dir
}

// RemoveCgroup kills what is in a cgroup of the test's, and removes it with its children.
func RemoveCgroup(t testing.TB, dir string) {
	t.Helper()
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			RemoveCgroup(t, filepath.Join(dir, entry.Name()))
		}
	}
	_ = os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0)
	Eventually(t, func() error {
		if err := unix.Rmdir(dir); !errors.Is(err, unix.ENOENT) {
			return err
		}
		return nil
	})
}

// A Sandbox is a network namespace and a cgroup that are not Seamwall's. Either may be absent.
type Sandbox struct {
	*bed.Network
	Cgroup string
}

var sandboxes atomic.Int32

// NewSandbox makes what a point is attached to. Its veths are routed and bridged in turn.
func NewSandbox(t testing.TB, point Point) (s Sandbox) {
	t.Helper()
	if point != AtCgroup {
		s.Network = NewVeth(t, sandboxes.Add(1)%2 == 0)
	}
	if point != AtInterface {
		s.Cgroup = NewCgroup(t)
	}
	return s
}

// NewVeth makes a network for the test.
func NewVeth(t testing.TB, bridged bool) *bed.Network {
	t.Helper()
	network, err := Bed.NewVeth(bridged)
	Must(t, err)
	t.Cleanup(func() { Must(t, network.Close()) })
	return network
}

// Flags returns the flags of attach that name the sandbox.
func (s Sandbox) Flags() (flags []string) {
	if s.Network != nil {
		flags = append(flags, "--interface", s.Link)
	}
	if s.Cgroup != "" {
		flags = append(flags, "--cgroup", s.Cgroup)
	}
	return flags
}

// Start starts a command inside.
func (s Sandbox) Start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(unix.SysProcAttr)); s.Cgroup != "" {
		dir, err := os.Open(s.Cgroup)
		if err != nil {
			return err
		}
		defer dir.Close()
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	}
	if s.Network == nil {
		return cmd.Start()
	}
	return s.Do(cmd.Start)
}

// Attach makes a task, with a policy's spec and further flags of attach.
func (d *Daemon) Attach(t testing.TB, spec string, flags ...string) Logged {
	t.Helper()
	id := unique("t")
	if !slices.Contains(flags, "--policy") {
		flags = append(flags, "--policy", PolicyFile(t, cmp.Or(spec, "{}")))
	}
	d.Call(t, append([]string{"attach", "--task", id}, flags...)...).Want(t, 0)
	return Logged{d, id}
}

// Exec runs a shell script in a task at the current point, and ends the task. That is
// as root, since the tools may be installed where only root can read them.
func (d *Daemon) Exec(t testing.TB, spec, script string) (Result, Logged) {
	t.Helper()
	dir := Folder(t)
	Must(t, os.Chown(dir, 0, 0))
	if At == AtCgroup {
		run := d.Run(t, dir, "--policy", PolicyFile(t, spec), "--", "sh", "-ec", script)
		run.Env = append(run.Env, "SUDO_UID=0", "SUDO_GID=0")
		return run.Finish(t), run.Logged
	}
	task := d.Task(t, spec)
	defer task.End()
	return task.Shell(t, dir, script), task.Logged
}
