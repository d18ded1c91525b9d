package run

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/seamwall/seamwall/pkg/internal/layout"
	"github.com/seamwall/seamwall/pkg/internal/resolvconf"
)

const cacheDir = "/run/cache"

// Where programs usually keep credentials, under the home folder.
var credentialFiles = []string{
	".ssh", ".gnupg", ".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli",
	".aws", ".azure", ".config/gcloud", ".kube", ".docker", ".config/containers/auth.json", ".vault-token", ".terraform.d/credentials.tfrc.json",
	".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml", ".pgpass", ".my.cnf",
	".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json",
	".password-store", ".local/share/keyrings", ".Xauthority", ".bash_history", ".zsh_history",
	".mozilla", ".config/google-chrome", ".config/chromium",
}

// FindBubblewrap returns the path of bwrap. It runs as root, so it must be root's.
func FindBubblewrap() (string, error) {
	path, err := exec.LookPath("bwrap")
	if err != nil {
		return "", errors.New("bubblewrap is not installed (apt install bubblewrap, or use --isolation none)")
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err != nil || info.Sys().(*syscall.Stat_t).Uid != 0 || info.Mode()&0o022 != 0 {
		return "", fmt.Errorf("%s would run as root, and others than root can change it (install bubblewrap system-wide)", path)
	}
	return path, nil
}

// A sandbox says what the command sees of the host's files.
type sandbox struct {
	layout    layout.Layout
	user      identity
	workspace []string
	writable  []string
	readable  []string
	dir       string
}

func newSandbox(opts *Options, user identity, dir string) (s *sandbox, err error) {
	s = &sandbox{layout: opts.Layout, user: user, dir: dir}
	resolve := func(flag string, paths []string) (resolved []string) {
		for _, path := range paths {
			if resolved = append(resolved, locate(dir, path)); resolved[len(resolved)-1] == "" {
				err = errors.Join(err, fmt.Errorf("%s %s: no such file or folder", flag, path))
			}
		}
		return resolved
	}
	s.writable, s.readable = resolve("--rw", opts.Writable), resolve("--ro", opts.Readable)
	if opts.Workspace == "" {
		s.workspace = slices.DeleteFunc(defaultWorkspace(dir), func(path string) bool { return path == "/" })
	} else if s.workspace = resolve("--workspace", []string{opts.Workspace}); !within(dir, s.workspace[0]) {
		s.dir = s.workspace[0]
	}
	if err != nil {
		return nil, err
	}
	for _, path := range slices.Concat(s.workspace, s.writable) {
		if path == "/" || slices.ContainsFunc([]string{"/proc", "/sys", "/dev/pts", s.layout.State, s.layout.Run}, func(dir string) bool { return within(path, dir) }) {
			return nil, fmt.Errorf("%s cannot be made writable in the sandbox (choose another folder with --workspace)", path)
		}
	}
	return s, nil
}

// command returns bubblewrap's command line, up to the program that it runs.
func (s *sandbox) command() ([]string, error) {
	bwrap, err := FindBubblewrap()
	if err != nil {
		return nil, err
	}
	shared := slices.Concat(s.workspace, s.writable)
	if slices.ContainsFunc(shared, func(dir string) bool { return within(bwrap, dir) }) {
		return nil, fmt.Errorf("%s would run as root, and is in a folder that the task can write", bwrap)
	}
	args := []string{
		bwrap, "--die-with-parent", "--unshare-pid", "--unshare-ipc", "--chdir", "/",
		// What Inside needs in order to give up everything.
		"--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP",
		"--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/run", "--perms", "1777", "--dir", cacheDir,
	}
	for _, dir := range []string{"/tmp", "/var/tmp", "/dev/shm", filepath.Join(s.user.Home, ".cache")} {
		if dir = locate("/", dir); dir != "" {
			args = append(args, "--perms", "1777", "--tmpfs", dir)
		}
	}
	bind := func(how string, paths ...string) {
		for _, path := range paths {
			// Bubblewrap would make missing parents for root alone.
			args = append(args, "--perms", "0755", "--dir", filepath.Dir(path), how, path, path)
		}
	}
	hide := func(paths ...string) {
		for _, path := range paths {
			path = locate(s.user.Home, path)
			info, err := os.Stat(path)
			switch {
			case err != nil || slices.ContainsFunc(s.workspace, func(dir string) bool { return within(dir, path) }):
			case info.IsDir():
				args = append(args, "--tmpfs", path)
			default:
				args = append(args, "--dev-bind", os.DevNull, path)
			}
		}
	}

	if resolver := locate("/", resolvconf.Path); resolver != "" && resolver != resolvconf.Path {
		bind("--ro-bind", resolver) // often in /run
	}
	bind("--bind", s.workspace...)
	hide(slices.DeleteFunc(slices.Clone(credentialFiles), func(name string) bool {
		return slices.Contains(slices.Concat(s.readable, s.writable), locate(s.user.Home, name))
	})...)
	bind("--bind", s.writable...)
	bind("--ro-bind", s.readable...)
	hide(s.layout.State, s.layout.Run)
	if s.user.UID == 0 {
		// Even without capabilities, root owns these. With a cgroup's folder it
		// could start a process outside the task, however that is mounted.
		hostKeys, _ := filepath.Glob("/etc/ssh/ssh_host_*_key")
		hide(append(hostKeys, "/sys/fs/cgroup", "/sys/fs/bpf", "/etc/shadow", "/etc/gshadow")...)
	}
	return append(args, "--"), nil
}
