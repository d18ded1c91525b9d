// Vmtests runs the Go tests of the given packages in QEMU guests, once for
// each supported kernel series. Tests built with the "guest" tag run only here.
//
//	go run ./vmtests [-kernels 6.1,6.12] [-run REGEXP] [-cmdline ARGS] FOLDER...
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/seamwall/seamwall/vmtests/vm"
)

var (
	kernels = flag.String("kernels", strings.Join(vm.Series, ","), "kernel series to boot")
	pattern = flag.String("run", "", "run only the tests that match")
	cmdline = flag.String("cmdline", "", "extra kernel parameters")
	timeout = flag.Duration("timeout", 20*time.Minute, "limit for each guest")
)

func main() {
	flag.Parse()
	if flag.NArg() == 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "vmtests:", err)
		os.Exit(1)
	}
}

func run(packages []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	built, err := os.MkdirTemp("", "seamwall-vmtests-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(built)
	if err := build(ctx, built, packages); err != nil {
		return err
	}

	series := strings.Split(*kernels, ",")
	var guests errgroup.Group
	var console sync.Mutex
	guests.SetLimit(runtime.NumCPU())
	for _, s := range series {
		guests.Go(func() error {
			if len(series) == 1 {
				return test(ctx, s, built, os.Stdout)
			}
			var log bytes.Buffer
			err := test(ctx, s, built, &log)
			console.Lock()
			defer console.Unlock()
			fmt.Print(log.String())
			return err
		})
	}
	return guests.Wait()
}

// build puts the product and one test binary for each package into dir.
func build(ctx context.Context, dir string, packages []string) error {
	steps := [][]string{{"build", "-o", dir, "./cmd/seamwall", "./tests/probe"}}
	for _, pkg := range packages {
		name := strings.ReplaceAll(filepath.Clean(pkg), "/", "-") + ".test"
		steps = append(steps, []string{"test", "-c", "-tags", "guest", "-o", filepath.Join(dir, name), pkg})
	}
	for _, args := range steps {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH=amd64")
		cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("go %s: %w", args[0], err)
		}
	}
	return nil
}

func test(ctx context.Context, series, built string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	kernel, err := vm.Fetch(ctx, series)
	if err != nil {
		return err
	}
	share, err := os.MkdirTemp("", "seamwall-guest-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(share)
	if err := os.CopyFS(filepath.Join(share, "bin"), os.DirFS(built)); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(share, "pattern"), []byte(*pattern), 0o644); err != nil {
		return err
	}

	fmt.Fprintf(out, "=== Linux %s %s\n", kernel.Release, *cmdline)
	start := time.Now()
	status, err := kernel.Run(ctx, vm.Options{Share: share, Cmdline: *cmdline, Output: out, Script: `
		cp -r bin /tmp/bin && cd /tmp/bin || exit
		export SEAMWALL_TEST_BIN=/tmp/bin
		for test in *.test; do
			"./$test" -test.v -test.short -test.timeout=0 -test.run "$(cat ` + vm.WorkDir + `/pattern)" || failed=1
		done
		exit "${failed:-0}"`})
	if err != nil {
		return fmt.Errorf("on Linux %s: %w", kernel.Release, err)
	}
	if status != 0 {
		return fmt.Errorf("tests failed on Linux %s", kernel.Release)
	}
	fmt.Fprintf(out, "ok  \tLinux %s\t%s\n", kernel.Release, time.Since(start).Round(time.Second))
	return nil
}
