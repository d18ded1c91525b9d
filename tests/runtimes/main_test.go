// Package runtimes tests Seamwall under the real sandboxes that people run.
package runtimes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/vmtests/debian"
	"github.com/seamwall/seamwall/vmtests/vm"
)

// The policy that every runtime is given, under the name "web".
var web = fmt.Sprintf("{egress: {allow: [{to: ok.test, ports: [80, 443]}, {to: [%q, %q], ports: 7, protocol: any}]}}", bed.V4.OK, bed.V6.OK)

// What is fetched while there is still a route out.
var (
	dockerTree  string
	buildxTree  string
	gVisorTree  string
	guestKernel *vm.Kernel

	victoriaLogs, orchestrator string
)

func TestMain(m *testing.M) {
	var errs [5]error
	if ctx := context.Background(); inGuest {
		gVisorTree, errs[0] = debian.GVisor.Fetch(ctx)
	} else {
		dockerTree, errs[1] = debian.Docker.Fetch(ctx)
		buildxTree, errs[3] = debian.Buildx.Fetch(ctx)
		guestKernel, errs[2] = vm.Fetch(ctx, "6.12")
		errs[4] = buildPrograms()
	}
	if err := errors.Join(errs[:]...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	h.Policies = map[string]string{"web": web, "open": "{sockets: {mode: off}}"}
	h.Main(m, fenceIn)
}

// buildPrograms puts them in the cache, as the bed has no route out.
func buildPrograms() error {
	const version = "v1.52.2"
	cache, err := debian.Cache()
	cache += "/victoria-logs-" + version
	victoriaLogs, orchestrator = cache+"/victoria-logs", cache+"/orchestrator"
	packages := []string{"../../examples/orchestrator"}
	if _, absent := os.Stat(victoriaLogs); absent != nil {
		packages = append(packages, "github.com/VictoriaMetrics/VictoriaLogs/app/victoria-logs@"+version)
	}
	for i := 0; i < len(packages) && err == nil && !bed.Entered(); i++ {
		install := exec.Command("go", "install", packages[i])
		install.Env, install.Stderr = append(os.Environ(), "GOBIN="+cache), os.Stderr
		err = install.Run()
	}
	return err
}

// fenceIn keeps the engines from the machine's folders and sysctls, in the bed's mount namespace.
func fenceIn() (err error) {
	if inGuest {
		return nil
	}
	for _, dir := range []string{"/run", "/dev/shm", "/var/lib", "/opt"} {
		err = errors.Join(err, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	}
	return errors.Join(err,
		unix.Mount("/proc/sys/net", "/proc/sys/net", "", unix.MS_BIND, ""),
		unix.Mount("/proc/sys", "/proc/sys", "", unix.MS_BIND|unix.MS_REC, ""),
		unix.Mount("", "/proc/sys", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
}

// sh runs a script on the host, as root.
func sh(t *testing.T, dir, script string) h.Result {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(h.Shared.Command().Env, "HOME="+h.Home)
	return h.Finish(t, cmd)
}

// rootFS returns a folder with busybox and the probe.
func rootFS(t *testing.T) string {
	t.Helper()
	dir := h.Folder(t)
	sh(t, dir, "chown 0:0 .; mkdir bin etc work; cp /bin/busybox "+h.Public+"/probe bin; for name in sh chmod sleep grep; do ln -s busybox bin/$name; done").Want(t, 0)
	return dir
}

// workFolder returns a folder for a sandbox to write, as whichever user.
func workFolder(t *testing.T) string {
	t.Helper()
	dir := h.Folder(t)
	h.Must(t, os.Chmod(dir, 0o777))
	return dir
}

// cgroupParent returns a path for a runtime to make, in whichever hierarchies it uses.
func cgroupParent(t *testing.T) string {
	t.Helper()
	name := h.CgroupName()
	t.Cleanup(func() {
		others, _ := filepath.Glob("/sys/fs/cgroup/*" + name)
		for _, dir := range append(others, h.CgroupMount()+name) {
			h.RemoveCgroup(t, dir)
		}
	})
	return name
}

func logOf(id string) h.Logged {
	log := h.Shared.Log()
	log.ID = id
	return log
}

var lastID int

func newID() string {
	lastID++
	return fmt.Sprint("box", lastID)
}
