// Package debian unpacks packages from any of Debian's suites into the user's
// cache folder. It installs nothing.
package debian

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

// CacheVariable names the cache folder to a guest, which cannot download.
const CacheVariable = "SEAMWALL_TEST_CACHE"

// A Set is some packages that are unpacked together.
type Set struct {
	Name     string // of its folder in the cache
	Suite    string
	Packages []string
	Follow   *regexp.Regexp // the dependencies to take too
	Prepare  func(ctx context.Context, tree string) error
}

// The runtimes that Debian 12 has only in older versions.
var (
	Docker = Set{Name: "docker", Suite: "trixie", Packages: []string{"docker.io", "docker-cli", "containerd"}}
	Buildx = Set{Name: "buildx", Suite: "trixie", Packages: []string{"docker-buildx"}}
	GVisor = Set{Name: "gvisor", Suite: "bookworm-backports", Packages: []string{"runsc"}}
)

// These are not installed, as their packages would start them.
var (
	Prometheus = Set{Name: "prometheus", Suite: "bookworm", Packages: []string{"prometheus"}}
	Fapolicyd  = Set{Name: "fapolicyd", Suite: "bookworm", Packages: []string{"fapolicyd", "liblmdb0"}}
)

// Cache returns the folder that holds every Set.
func Cache() (string, error) {
	if dir := os.Getenv(CacheVariable); dir != "" {
		return dir, nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "seamwall"), err
}

// Fetch returns the set's folder, downloading it on first use.
func (s Set) Fetch(ctx context.Context) (string, error) {
	cache, err := Cache()
	dir := filepath.Join(cache, s.Name)
	if _, absent := os.Stat(dir); err != nil || absent == nil {
		return dir, err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "download-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)

	fmt.Fprintf(os.Stderr, "downloading %s from Debian %s\n", strings.Join(s.Packages, ", "), s.Suite)
	tree := filepath.Join(work, "tree")
	if err = s.download(ctx, work, tree); err == nil && s.Prepare != nil {
		err = s.Prepare(ctx, tree)
	}
	if err != nil {
		return "", fmt.Errorf("fetch %s: %w", s.Name, err)
	}
	if err := os.Rename(tree, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}

var dependency = regexp.MustCompile(`(?m)Depends: (\S+)$`)

// download gives apt lists and state of its own, so the machine's are neither read nor changed.
func (s Set) download(ctx context.Context, work, tree string) error {
	mirror, err := debianMirror(ctx)
	if err != nil {
		return err
	}
	if strings.HasSuffix(s.Suite, "-security") {
		mirror = securityMirror(ctx, mirror)
	}
	line := fmt.Sprintf("deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n", mirror, s.Suite)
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
		return Output(ctx, work, tool, append(private, args...)...)
	}
	if _, err := apt("apt-get", "update", "--error-on=any"); err != nil {
		return err
	}
	packages := slices.Clone(s.Packages)
	for i := 0; i < len(packages) && s.Follow != nil; i++ {
		depends, err := apt("apt-cache", "depends", packages[i])
		if err != nil {
			return err
		}
		for _, match := range dependency.FindAllStringSubmatch(depends, -1) {
			if s.Follow.MatchString(match[1]) && !slices.Contains(packages, match[1]) {
				packages = append(packages, match[1])
			}
		}
	}
	if _, err := apt("apt-get", append([]string{"download"}, packages...)...); err != nil {
		return err
	}
	debs, err := filepath.Glob(filepath.Join(work, "*.deb"))
	for i := 0; i < len(debs) && err == nil; i++ {
		_, err = Output(ctx, "", "dpkg-deb", "-x", debs[i], tree)
	}
	return err
}

var templateMirror = regexp.MustCompile(`(?m)^BaseURI: (\S+/debian/?)$`)

// debianMirror finds a Debian archive: the caller's choice, the one that apt
// uses, or, on Ubuntu, the one in the distribution's own description of Debian.
func debianMirror(ctx context.Context) (string, error) {
	if mirror := os.Getenv("DEBIAN_MIRROR"); mirror != "" {
		return mirror, nil
	}
	uris, err := Output(ctx, "", "apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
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
	uris, err := Output(ctx, "", "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian-Security")
	if fields := strings.Fields(uris); err == nil && len(fields) > 0 {
		return fields[0]
	}
	return strings.TrimSuffix(mirror, "/") + "-security"
}

// Output runs a command in a folder, and returns what it printed.
func Output(ctx context.Context, dir, name string, args ...string) (string, error) {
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
