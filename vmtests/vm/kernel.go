// Package vm boots Debian's kernels in QEMU, with the host's own files as a
// read-only root, and runs one command there as root.
package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/seamwall/seamwall/vmtests/debian"
)

var kernelPart = regexp.MustCompile(`^linux-(image|binary|modules|base)-\d`)

// source takes a metapackage, because the packages of single versions leave the archive.
func source(series, suite, metapackage string) debian.Set {
	return debian.Set{Name: "kernels/" + series, Suite: suite, Packages: []string{metapackage}, Follow: kernelPart, Prepare: prepare}
}

var sources = map[string]debian.Set{
	"6.1":  source("6.1", "bookworm", "linux-image-amd64"),
	"6.12": source("6.12", "bookworm-security", "linux-image-6.12-amd64"),
	"7.3":  source("7.3", "trixie-backports", "linux-image-amd64"),
}

// Series lists the kernels that Fetch knows, oldest first.
var Series = []string{"6.1", "6.12", "7.3"}

// A Kernel is an unpacked kernel package.
type Kernel struct {
	dir     string
	Release string // as uname -r prints it
}

// Fetch returns the kernel of a series, downloading it on first use.
func Fetch(ctx context.Context, series string) (*Kernel, error) {
	src, ok := sources[series]
	if !ok {
		return nil, fmt.Errorf("unknown kernel %q (known: %s)", series, strings.Join(Series, ", "))
	}
	dir, err := src.Fetch(ctx)
	if err != nil {
		return nil, err
	}
	return open(dir)
}

// prepare makes an unpacked kernel's modules loadable.
func prepare(ctx context.Context, tree string) error {
	// Newer packages keep their modules under /usr, where depmod does not look.
	if _, err := os.Stat(filepath.Join(tree, "lib")); errors.Is(err, os.ErrNotExist) {
		if err := os.Symlink("usr/lib", filepath.Join(tree, "lib")); err != nil {
			return err
		}
	}
	k, err := open(tree)
	if err == nil {
		fmt.Fprintln(os.Stderr, "that is Linux", k.Release)
		_, err = debian.Output(ctx, "", "depmod", "-b", tree, k.Release)
	}
	return err
}

func open(dir string) (*Kernel, error) {
	releases, err := os.ReadDir(filepath.Join(dir, "lib", "modules"))
	if err != nil {
		return nil, err
	}
	if len(releases) != 1 {
		return nil, fmt.Errorf("%s holds %d kernels, not one", dir, len(releases))
	}
	return &Kernel{dir: dir, Release: releases[0].Name()}, nil
}

func (k *Kernel) image() (string, error) {
	for _, path := range []string{"boot/vmlinuz-" + k.Release, "lib/modules/" + k.Release + "/vmlinuz"} {
		if _, err := os.Stat(filepath.Join(k.dir, path)); err == nil {
			return filepath.Join(k.dir, path), nil
		}
	}
	return "", fmt.Errorf("no kernel image in %s", k.dir)
}
