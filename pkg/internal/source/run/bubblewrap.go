package run

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Where programs usually keep credentials, under the home folder.
var credentialFiles = []string{
	".ssh", ".gnupg", ".netrc", ".git-credentials", ".git-credential-cache", ".config/git/credentials", ".config/gh", ".config/glab-cli",
	".aws", ".azure", ".config/gcloud", ".kube", ".docker", ".config/containers/auth.json", ".vault-token", ".terraform.d/credentials.tfrc.json",
	".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml", ".pgpass", ".my.cnf",
	".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", stateFolder + "/seamwall",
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
	secrets   []string
	dir       string
	// These are Seamwall's own doing: by their place in the sandbox, what is mounted there.
	kept, shown map[string]string
}

func newSandbox(opts *Options, user identity, dir string) (s *sandbox, err error) {
	s = &sandbox{layout: opts.Layout, user: user, dir: dir, kept: map[string]string{}, shown: map[string]string{}}
	s.workspace = slices.DeleteFunc(defaultWorkspace(dir, locate("/", user.Home)), func(path string) bool { return path == "/" })
	resolve := func(flag string, paths ...string) (resolved []string) {
		for _, path := range paths {
			target, fault := s.resolve(path)
			if resolved = append(resolved, target); fault != nil {
				err = errors.Join(err, fmt.Errorf("%s %s: %w", flag, path, fault))
			}
		}
		return resolved
	}
	if opts.Workspace != "" {
		if s.workspace = resolve("--workspace", opts.Workspace); err != nil {
			return nil, err
		}
	}
	s.writable, s.readable = resolve("--rw", opts.Writable...), resolve("--ro", opts.Readable...)
	if len(s.workspace) > 0 && !nofollow.Within(dir, s.workspace[0]) {
		s.dir = s.workspace[0]
	}
	for _, path := range s.workspace {
		err = errors.Join(err, s.checkShareable(path))
	}
	return s, err
}

// resolve returns the real path of something to share.
func (s *sandbox) resolve(path string) (string, error) {
	target := locate(s.dir, path)
	if target == "" {
		return "", errors.New("no such file or folder")
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(s.dir, path)
	}
	// An earlier task could have made the link, to have its target shared.
	for _, dir := range s.workspace {
		if nofollow.Within(filepath.Clean(path), dir) && !nofollow.Within(target, dir) {
			return "", fmt.Errorf("a link leads from the workspace to %s (name that, if you mean it)", target)
		}
	}
	return target, s.checkShareable(target)
}

// show shares a file of the host's read-only, under the name given, if it is of the given type.
func (s *sandbox) show(path string, fileType os.FileMode) {
	target, err := s.resolve(path)
	if info, absent := os.Stat(target); err != nil || absent != nil || info.Mode().Type() != fileType {
		return
	}
	s.shown[target] = target
	// A link to it may be in a folder that the sandbox has empty.
	if name := filepath.Join(locate("/", filepath.Dir(path)), filepath.Base(path)); nofollow.Within(name, "/run") || nofollow.Within(name, "/tmp") {
		s.shown[name] = target
	}
}

func (s *sandbox) checkShareable(path string) error {
	if path == "/" || path == "/dev" || slices.ContainsFunc([]string{"/proc", "/sys", "/dev/pts", s.layout.State, s.layout.Run}, func(dir string) bool { return nofollow.Within(path, dir) }) {
		return fmt.Errorf("%s cannot be shared with the sandbox (choose another folder)", path)
	}
	return nil
}

// command returns bubblewrap's command line, up to the program that it runs.
func (s *sandbox) command() ([]string, error) {
	bwrap, err := FindBubblewrap()
	if err != nil {
		return nil, err
	}
	shared := slices.Concat(s.workspace, s.writable)
	if slices.ContainsFunc(shared, func(dir string) bool { return nofollow.Within(bwrap, dir) }) {
		return nil, fmt.Errorf("%s would run as root, and is in a folder that the task can write", bwrap)
	}
	args := []string{bwrap, "--die-with-parent", "--unshare-pid", "--unshare-ipc", "--chdir", "/"}
	if os.Geteuid() == 0 { // what Inside needs in order to give up everything
		args = append(args, "--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP")
	}
	args = append(args, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
	for _, m := range s.mounts() {
		args = append(args, m.args...)
	}
	return append(args, "--"), nil
}

type mount struct {
	path string
	args []string
}

// mounts returns what goes over the read-only root. A folder comes before what
// is in it, so sharing one uncovers nothing below. Of two at one path, the
// later in this function wins.
func (s *sandbox) mounts() []mount {
	all := []mount{{"/run", []string{"--tmpfs", "/run"}}, {cacheDir, []string{"--perms", "1777", "--dir", cacheDir}}}
	bindAt := func(how, source, path string) {
		// Bubblewrap would make missing parents for root alone.
		all = append(all, mount{path, []string{"--perms", "0755", "--dir", filepath.Dir(path), how, source, path}})
	}
	bind := func(how string, paths ...string) {
		for _, path := range paths {
			bindAt(how, path, path)
		}
	}
	hide := func(mode string, paths ...string) {
		for _, path := range paths {
			path = locate(s.user.Home, path)
			if info, err := os.Stat(path); err == nil && info.IsDir() && path != "/" {
				all = append(all, mount{path, []string{"--perms", mode, "--tmpfs", path}})
			} else if err == nil && !info.IsDir() && path != os.DevNull {
				all = append(all, mount{path, []string{"--dev-bind", os.DevNull, path}})
			}
		}
	}
	hide("1777", "/tmp", "/var/tmp", "/dev/shm", ".cache")
	hide("0755", s.layout.State, s.layout.Run, policy.SecretsFolder)
	hide("0755", credentialFiles...)
	if s.user.UID == 0 {
		// Even without capabilities, root owns these. With a cgroup's folder it
		// could start a process outside the task, however that is mounted.
		hostKeys, _ := filepath.Glob("/etc/ssh/ssh_host_*_key")
		hide("0755", append(hostKeys, "/sys/fs/cgroup", "/sys/fs/bpf", "/etc/shadow", "/etc/gshadow")...)
		// Through these it could have the kernel run a program on the host. Not every bubblewrap covers them.
		bind("--ro-bind", slices.DeleteFunc([]string{"/proc/sys", "/proc/sysrq-trigger", "/proc/fs", "/proc/acpi", "/proc/scsi"}, func(path string) bool { return locate("/", path) == "" })...)
	}
	if resolver := locate("/", resolvconf.Path); resolver != "" && resolver != resolvconf.Path {
		bind("--ro-bind", resolver) // often in /run
	}
	for how, mounts := range map[string]map[string]string{"--bind": s.kept, "--ro-bind": s.shown} {
		for path, source := range mounts {
			bindAt(how, source, path)
		}
	}
	bind("--bind", slices.Concat(s.workspace, s.writable)...)
	bind("--ro-bind", s.readable...)
	all = s.hideSecrets(all)
	slices.SortStableFunc(all, func(a, b mount) int { return len(a.path) - len(b.path) })
	return all
}
