// Package harness runs the seamwall binary in a test bed, as a user would.
package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/seamwall/seamwall/tests/bed"
)

// Patience bounds every wait. It is spent only by a test that fails.
const Patience = 90 * time.Second

// User is whom commands run as, as if that user had called sudo.
const User = 65534

// What Main sets up for a package's tests.
var (
	Bed    *bed.Bed
	Shared *Daemon
	// Public is a folder that every task can read. It holds seamwall and probe.
	Public string
	// Home is the home folder of User.
	Home string
)

// Policies has the specs that the shared daemon knows by name. Set it before Main.
var Policies map[string]string

// PolicyDir is where those are.
var PolicyDir string

// Main is a TestMain. It runs no test unless the checks pass.
func Main(m *testing.M, checks ...func() error) {
	bed.Enter()
	status, err := run(m, checks)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func run(m *testing.M, checks []func() error) (status int, err error) {
	if Bed, err = bed.New(); err != nil {
		return 0, err
	}
	defer Bed.Close()
	Public = filepath.Dir(Bed.Web.CertFile)
	Home = filepath.Join(Bed.Dir, "home")
	if err := errors.Join(os.Mkdir(Home, 0o755), os.Chown(Home, User, User)); err != nil {
		return 0, err
	}
	install := exec.Command("go", "build", "-o", Public, "github.com/seamwall/seamwall/cmd/seamwall", "github.com/seamwall/seamwall/tests/probe")
	if dir := os.Getenv("SEAMWALL_TEST_BIN"); dir != "" {
		install = exec.Command("cp", dir+"/seamwall", dir+"/probe", Public)
	}
	if output, err := install.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%w: %s", err, output)
	}
	PolicyDir = filepath.Join(Bed.Dir, "policies")
	for name, spec := range Policies {
		err = errors.Join(err, os.MkdirAll(PolicyDir, 0o755), os.WriteFile(filepath.Join(PolicyDir, name+".yaml"), []byte("spec: "+spec), 0o644))
	}
	if Shared = newDaemon(nil); err != nil {
		return 0, err
	} else if Policies != nil {
		Shared.flags = []string{"--policy-dir", PolicyDir}
	}
	defer func() { err = errors.Join(err, Shared.reset()) }()
	if err := Shared.start(); err != nil {
		return 0, err
	}
	for _, check := range checks {
		if err := check(); err != nil {
			return 0, err
		}
	}
	return m.Run(), nil
}

// A Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Status         int
}

func (r Result) String() string {
	return fmt.Sprintf("status %d\nstdout: %s\nstderr: %s", r.Status, r.Stdout, r.Stderr)
}

// Finish runs a command to its end.
func Finish(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	return Sandbox{}.Finish(t, cmd)
}

// Finish runs a command inside to its end.
func (s Sandbox) Finish(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, Patience
	Must(t, s.Start(cmd))
	defer time.AfterFunc(2*Patience, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait()
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Want checks the status, and that each of the texts was printed.
func (r Result) Want(t testing.TB, status int, texts ...string) Result {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Stdout+r.Stderr, text) {
			t.Fatalf("want %q in\n%s", text, r)
		}
	}
	if r.Status != status {
		t.Fatalf("want status %d, got %s", status, r)
	}
	return r
}

// Call runs seamwall to its end.
func (d *Daemon) Call(t testing.TB, args ...string) Result {
	t.Helper()
	return Finish(t, d.Command(args...))
}

// Folder returns a new folder that User owns.
func Folder(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(Bed.Dir, unique("work"))
	Must(t, os.Mkdir(dir, 0o755), os.Chown(dir, User, User))
	return dir
}

// PolicyFile writes a policy from its spec, and returns the path.
func PolicyFile(t testing.TB, spec string) string {
	t.Helper()
	path := filepath.Join(Bed.Dir, unique("policy")+".yaml")
	Must(t, os.WriteFile(path, []byte("spec: "+spec), 0o644))
	return path
}

// A Run is a call of `seamwall run` that has not been made yet.
type Run struct {
	*exec.Cmd
	Logged
}

// Run prepares a task in a workspace, which is a new one if dir is "".
func (d *Daemon) Run(t testing.TB, dir string, args ...string) Run {
	t.Helper()
	id, flags := unique("t"), []string{"run"}
	if !strings.Contains(strings.Join(args, " "), "--isolation none") {
		flags = append(flags, "--ro", Public)
	}
	if !slices.Contains(args, "--task") {
		flags = append(flags, "--task", id)
	}
	cmd := d.Command(append(flags, args...)...)
	if cmd.Dir = dir; dir == "" {
		cmd.Dir = Folder(t)
	}
	return Run{cmd, Logged{d, id}}
}

// Finish runs the task to its end.
func (r Run) Finish(t testing.TB) Result {
	t.Helper()
	return Finish(t, r.Cmd)
}

// Eventually waits for a check to pass.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience / 3); ; time.Sleep(25 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// Unless returns an error with the text, unless ok.
func Unless(ok bool, text string) error {
	if ok {
		return nil
	}
	return errors.New(text)
}

// Must ends the test if there is an error.
func Must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// Size picks how often to repeat something: less in a guest, and most under `make soak`.
func Size(guest, normal, soak int) int {
	switch {
	case testing.Short():
		return guest
	case os.Getenv("SEAMWALL_SOAK") != "":
		return soak
	}
	return normal
}
