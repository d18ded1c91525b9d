// Package selftest proves what the running kernel enforces. It runs a real task
// that tries each thing beside a control, in a network namespace of its own and on a file in memory.
package selftest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/internal/task"
	"github.com/seamwall/seamwall/pkg/internal/task/enforce"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Command is the hidden command that runs Inside.
const Command = "internal-selftest"

// taskID is not a valid id, so no user's task has it.
const taskID = "(self-test)"

const fileName = "seamwall-selftest"

// Config is the self-test's file, which the kernel must take for a config of Program.
const Config = "memfd:" + fileName

// Program returns the name under which the catalogue knows this program.
func Program() string {
	self, _ := os.Readlink("/proc/self/exe") // if it has none, the self-test fails
	return regexp.MustCompile(`^[a-z]*`).FindString(strings.ToLower(filepath.Base(self)))
}

const (
	allowedName = "allowed.seamwall.invalid"
	deniedName  = "denied.seamwall.invalid"
)

// The task's questions are answered by the daemon, and so never reach this.
var (
	loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	resolver = netip.AddrFrom4([4]byte{127, 83, 87, 53})
)

// Result holds why each feature does not work, or nil where it does.
type Result struct{ Egress, Names, Handoff error }

// plan tells the task which of the daemon's listeners to try.
type plan struct {
	Allowed, Denied, Checked netip.AddrPort
	DeniedSocket             string
}

// findings is what the task saw go wrong.
type findings struct{ Egress, Names, Write, Sockets string }

// Run tests all features. An error means that the test itself could not run.
func Run(tasks *task.Registry) (result Result, err error) {
	// Its own, so that neither the node's firewall nor the state of its loopback matters.
	ns, err := network.New()
	if err != nil {
		return result, fmt.Errorf("make the self-test's network namespace: %w", err)
	}
	defer ns.Close()
	return runIn(ns, tasks)
}

func listen(ns *network.Namespace, kind, address string) (l net.Listener, err error) {
	err = ns.Do(func() (err error) {
		l, err = net.Listen(kind, address)
		return err
	})
	return l, err
}

func runIn(ns *network.Namespace, tasks *task.Registry) (Result, error) {
	p := plan{DeniedSocket: "@" + fileName + "-" + rand.Text()}
	hosts, err := listen(ns, "unix", p.DeniedSocket)
	if err != nil {
		return Result{}, err
	}
	defer hosts.Close()
	for _, addr := range []*netip.AddrPort{&p.Allowed, &p.Denied, &p.Checked} {
		l, err := listen(ns, "tcp4", netip.AddrPortFrom(loopback, 0).String())
		if err != nil {
			return Result{}, err
		}
		defer l.Close()
		*addr = netip.AddrPortFrom(loopback, uint16(l.Addr().(*net.TCPAddr).Port))
		go greet(l)
	}
	fd, err := unix.MemfdCreate(fileName, unix.MFD_CLOEXEC)
	if err != nil {
		return Result{}, err
	}
	file := os.NewFile(uintptr(fd), "self-test")
	defer file.Close()
	if _, err := file.WriteString("not a program"); err != nil {
		return Result{}, err
	}
	readOnly, err := os.Open(fdPath(file))
	if err != nil {
		return Result{}, err
	}
	defer readOnly.Close()
	execBefore, mapBefore := use(readOnly) // the control

	saw, err := runTask(ns, tasks, p, readOnly)
	if err != nil {
		return Result{}, err
	}
	result := Result{Egress: asError(saw.Egress), Names: asError(saw.Names), Handoff: asError(saw.Write)}
	execAfter, mapAfter := use(readOnly)
	_, readErr := os.ReadFile(fdPath(readOnly))
	switch {
	case result.Handoff != nil:
	case errors.Is(execBefore, unix.EPERM) || mapBefore != nil:
		result.Handoff = errors.New("something else on this host refuses the self-test's control")
	case !errors.Is(mapAfter, unix.EPERM) || !errors.Is(execAfter, unix.EPERM) && !errors.Is(execBefore, unix.EACCES):
		result.Handoff = asError("a file that a task wrote could be run")
	case !errors.Is(readErr, unix.EPERM):
		result.Handoff = asError("a config that a task wrote could be read before it was judged")
	default:
		result.Handoff = asError(saw.Sockets)
	}
	return result, nil
}

func asError(finding string) error {
	if finding == "" {
		return nil
	}
	return errors.New("the self-test failed: " + finding)
}

func fdPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

// use tries to execute and to map a file. It holds no code, so nothing can run.
func use(f *os.File) (execErr, mapErr error) {
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd())
	execErr = (&exec.Cmd{Path: path, Args: []string{"self-test"}}).Run()
	mapping, mapErr := unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE)
	if mapErr == nil {
		mapErr = unix.Munmap(mapping)
	}
	return execErr, mapErr
}

// greet answers each connection once it has sent something.
func greet(l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		_ = conn.SetDeadline(time.Now().Add(patience))
		if _, err := conn.Read(make([]byte, 512)); err == nil {
			_, _ = conn.Write([]byte("ok"))
		}
		_ = conn.Close()
	}
}

func runTask(ns *network.Namespace, tasks *task.Registry, p plan, file *os.File) (saw findings, err error) {
	only := func(to netip.AddrPort) policy.PortRange { return policy.PortRange{First: to.Port(), Last: to.Port()} }
	rules := policy.New("self-test")
	rules.Spec.Egress.Allow = []policy.Rule{
		{To: []policy.Destination{{Prefix: netip.PrefixFrom(loopback, 32), Ports: only(p.Allowed)}}},
		{To: []policy.Destination{{Name: allowedName, Ports: only(p.Checked)}}, Private: true, Verify: policy.VerifyHTTP},
	}
	served, err := network.Open(fmt.Sprintf("/proc/self/fd/%d", ns.FD()))
	if err != nil {
		return saw, err
	}
	t, err := tasks.Start(task.Spec{
		ID: taskID, Policy: rules, Owner: int32(os.Getpid()), Quiet: true, Confined: true,
		DNS: resolvconf.Config{Servers: []netip.Addr{resolver}}, Origin: enforce.Origin{Resolved: map[string]netip.Addr{allowedName: loopback}, Namespace: served},
	})
	if err != nil {
		return saw, err
	}
	defer func() {
		_, endErr := tasks.End(t.ID, nil)
		err = errors.Join(err, endErr)
	}()
	dir, err := cgroup.Open(t.Cgroup)
	if err != nil {
		return saw, err
	}
	defer dir.Close()

	input, err := json.Marshal(p)
	if err != nil {
		return saw, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*patience)
	defer cancel()
	child := exec.CommandContext(ctx, "/proc/self/exe", Command)
	child.Stdin, child.ExtraFiles = bytes.NewReader(input), []*os.File{file}
	child.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: dir.FD()}
	var output []byte
	err = ns.Do(func() (err error) {
		output, err = child.Output()
		return err
	})
	if err != nil {
		if failure := (*exec.ExitError)(nil); errors.As(err, &failure) {
			err = fmt.Errorf("%w: %s", err, failure.Stderr)
		}
		return saw, fmt.Errorf("run the self-test: %w", err)
	}
	return saw, json.Unmarshal(output, &saw)
}

// Caused reports whether an event comes from the self-test, and so is not news.
func Caused(e *event.Event) bool {
	if e.Task != nil {
		return e.Task.ID == taskID
	}
	// These are read after it has ended. No file on a disk has such a path.
	return e.File != nil && (e.File.Path == "…/"+Config || strings.HasPrefix(e.File.Path, "@"+fileName))
}
