// Package vm boots Debian's kernels in QEMU, with the host's own files as a
// read-only root, and runs one command there as root.
package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A source says where Debian keeps a kernel series. It names a metapackage,
// because the packages of single versions leave the archive.
type source struct {
	suite       string
	metapackage string
}

var sources = map[string]source{
	"6.1":  {"bookworm", "linux-image-amd64"},
	"6.12": {"bookworm-security", "linux-image-6.12-amd64"},
	"7.3":  {"trixie-backports", "linux-image-amd64"},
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
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	cache = filepath.Join(cache, "seamwall", "kernels")
	dir := filepath.Join(cache, series)
	if k, err := open(dir); err == nil {
		return k, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, err
	}
	work, err := os.MkdirTemp(cache, "download-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work)

	fmt.Fprintf(os.Stderr, "downloading Linux %s from Debian %s\n", series, src.suite)
	tree := filepath.Join(work, "tree")
	if err := download(ctx, src, work, tree); err != nil {
		return nil, fmt.Errorf("fetch Linux %s: %w", series, err)
	}
	k, err := open(tree)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(k.Release, series+".") && !strings.HasPrefix(k.Release, series+"+") {
		fmt.Fprintf(os.Stderr, "Debian %s has moved on from Linux %s; using %s\n", src.suite, series, k.Release)
	}
	if _, err := output(ctx, "", "depmod", "-b", tree, k.Release); err != nil {
		return nil, err
	}
	if err := os.Rename(tree, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	return open(dir)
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

var kernelPart = regexp.MustCompile(`(?m)Depends: (linux-(?:image|binary|modules|base)-\d\S+)$`)

// download unpacks the packages behind a metapackage into tree. It gives apt
// lists and state of its own, so the machine's are neither read nor changed.
func download(ctx context.Context, src source, work, tree string) error {
	mirror, err := debianMirror(ctx)
	if err != nil {
		return err
	}
	const entry = "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n"
	line := fmt.Sprintf(entry, mirror, src.suite)
	if strings.HasSuffix(src.suite, "-security") {
		line = fmt.Sprintf(entry, securityMirror(ctx, mirror), src.suite)
	}
	err = errors.Join(
		os.MkdirAll(filepath.Join(work, "lists", "partial"), 0o755),
		os.MkdirAll(filepath.Join(tree, "usr", "lib"), 0o755),
		os.WriteFile(filepath.Join(work, "sources.list"), []byte(line), 0o644),
		os.WriteFile(filepath.Join(work, "status"), nil, 0o644))
	if err != nil {
		return err
	}
	apt := func(tool string, args ...string) (string, error) {
		private := []string{
			"-o", "Dir::Etc::SourceList=" + work + "/sources.list", "-o", "Dir::Etc::SourceParts=/dev/null",
			"-o", "Dir::State::Lists=" + work + "/lists", "-o", "Dir::State::Status=" + work + "/status",
			"-o", "Dir::Cache=" + work, "-o", "APT::Architecture=amd64", "-o", "APT::Sandbox::User=root",
			"-o", "Acquire::Languages=none", "-o", "Acquire::Retries=3",
		}
		return output(ctx, work, tool, append(private, args...)...)
	}
	if _, err := apt("apt-get", "update", "--error-on=any"); err != nil {
		return err
	}
	packages := []string{src.metapackage}
	for i := 0; i < len(packages); i++ {
		depends, err := apt("apt-cache", "depends", packages[i])
		if err != nil {
			return err
		}
		for _, match := range kernelPart.FindAllStringSubmatch(depends, -1) {
			if !slices.Contains(packages, match[1]) {
				packages = append(packages, match[1])
			}
		}
	}
	if _, err := apt("apt-get", append([]string{"download"}, packages[1:]...)...); err != nil {
		return err
	}
	debs, err := filepath.Glob(filepath.Join(work, "*.deb"))
	if err != nil {
		return err
	}
	for _, deb := range debs {
		if _, err := output(ctx, "", "dpkg-deb", "-x", deb, tree); err != nil {
			return err
		}
	}
	// Newer packages keep their modules under /usr, where depmod does not look.
	if _, err := os.Stat(filepath.Join(tree, "lib")); errors.Is(err, os.ErrNotExist) {
		return os.Symlink("usr/lib", filepath.Join(tree, "lib"))
	}
	return nil
}

var templateMirror = regexp.MustCompile(`(?m)^BaseURI: (\S+/debian/?)$`)

// debianMirror finds a Debian archive: the caller's choice, the one that apt
// uses, or, on Ubuntu, the one in the distribution's own description of Debian.
func debianMirror(ctx context.Context) (string, error) {
	if mirror := os.Getenv("DEBIAN_MIRROR"); mirror != "" {
		return mirror, nil
	}
	uris, err := output(ctx, "", "apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
	if fields := strings.Fields(uris); err == nil && len(fields) > 0 {
		return fields[0], nil
	}
	if template, err := os.ReadFile("/usr/share/python-apt/templates/Debian.info"); err == nil {
		if match := templateMirror.FindSubmatch(template); match != nil {
			return string(match[1]), nil
		}
	}
	return "", errors.New("apt knows no Debian archive; set DEBIAN_MIRROR to the address of one")
}

func securityMirror(ctx context.Context, mirror string) string {
	uris, err := output(ctx, "", "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian-Security")
	if fields := strings.Fields(uris); err == nil && len(fields) > 0 {
		return fields[0]
	}
	return strings.TrimSuffix(mirror, "/") + "-security"
}

func output(ctx context.Context, dir, name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
