// Package layout says where an instance of Seamwall keeps things.
package layout

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// StateDirVariable names the environment variable that stands for --state-dir.
const StateDirVariable = "SEAMWALL_STATE_DIR"

// UsersState holds what is kept for a user's projects, below the home folder. It goes by no variable, since sudo would drop that.
const (
	UsersState = ".local/state/seamwall"
	Homes      = UsersState + "/homes"
)

// ProjectName names a project's own file or folder there.
func ProjectName(project string) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.40s-%.8x", strings.TrimLeft(filepath.Base(project), "./"), sha256.Sum256([]byte(project))), "")
}

const systemBPF = "/sys/fs/bpf"

// A Layout is the places of one instance.
type Layout struct {
	State string // lasts across boots
	Run   string
	// Name is that of the instance's cgroup, nftables table and folder of pins.
	Name string
}

// New returns the node's layout or, given a folder, one that shares nothing with it.
func New(stateDir string) (Layout, error) {
	if stateDir == "" {
		return Layout{State: "/var/lib/seamwall", Run: "/run/seamwall", Name: "seamwall"}, nil
	}
	dir, err := filepath.Abs(stateDir)
	if err != nil {
		return Layout{}, err
	}
	dir = resolveExisting(dir)
	return Layout{State: dir, Run: dir, Name: fmt.Sprintf("seamwall-%.4x", sha256.Sum256([]byte(dir)))}, nil
}

// resolveExisting follows the links in as much of a path as exists, so that a
// folder has one name before and after it is made.
func resolveExisting(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil || path == "/" {
		return resolved
	}
	return filepath.Join(resolveExisting(filepath.Dir(path)), filepath.Base(path))
}

// Socket returns the path of the API's socket.
func (l Layout) Socket() string { return filepath.Join(l.Run, "seamwall.sock") }

// PIDFile returns the path of the file that the daemon keeps locked.
func (l Layout) PIDFile() string { return filepath.Join(l.Run, "daemon.pid") }

// DaemonLog returns where a daemon that `run` started writes its messages.
func (l Layout) DaemonLog() string { return filepath.Join(l.State, "daemon.log") }

// Store returns the path of the embedded store.
func (l Layout) Store() string { return filepath.Join(l.State, "store.db") }

// Events returns the folder of the event log.
func (l Layout) Events() string { return filepath.Join(l.State, "events") }

// LogHead returns the path of the file that says where the log should end.
func (l Layout) LogHead() string { return filepath.Join(l.State, "log.head") }

// LogKey returns the path of the private key that signs the log.
func (l Layout) LogKey() string { return filepath.Join(l.State, "log.key") }

// Revisions returns the folder of the policies that the log names.
func (l Layout) Revisions() string { return filepath.Join(l.State, "revisions") }

// Reverted returns the folder in which revert keeps what a task had written.
func (l Layout) Reverted() string { return filepath.Join(l.State, "reverted") }

// Unlogged returns the folder of events that wait for a daemon that did not answer.
func (l Layout) Unlogged() string { return filepath.Join(l.State, "unlogged") }

// DefaultPolicy has the name of the policy for containers that name none, while there is one.
func (l Layout) DefaultPolicy() string { return filepath.Join(l.State, "default-policy") }

// IsNodes reports whether it is the node's own instance, and not one of --state-dir.
func (l Layout) IsNodes() bool { return l.Name == "seamwall" }

func (l Layout) ownBPF() string { return filepath.Join(l.Run, "bpf") }

// Make creates the folders, for root alone.
func (l Layout) Make() error {
	return errors.Join(os.MkdirAll(l.State, 0o700), os.MkdirAll(l.Run, 0o700))
}

// Pins returns where the BPF objects are pinned: under the system's BPF file
// system, or in one of the instance's own where none is mounted.
func (l Layout) Pins() string {
	if !isBPF(l.ownBPF()) && isBPF(systemBPF) {
		return filepath.Join(systemBPF, l.Name)
	}
	return l.ownBPF()
}

// MakePins creates the folder that Pins returns.
func (l Layout) MakePins() error {
	pins := l.Pins()
	if err := os.MkdirAll(pins, 0o700); err != nil || isBPF(pins) {
		return err
	}
	if err := unix.Mount("bpf", pins, "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700"); err != nil {
		return fmt.Errorf("mount a BPF file system on %s: %w", pins, err)
	}
	return nil
}

// RemovePins undoes MakePins, once the folder is empty.
func (l Layout) RemovePins() error {
	pins := l.Pins()
	if pins == l.ownBPF() && isBPF(pins) {
		if err := unix.Unmount(pins, unix.MNT_DETACH); err != nil {
			return err
		}
	}
	if err := os.Remove(pins); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func isBPF(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && uint32(fs.Type) == unix.BPF_FS_MAGIC
}

// WithSocket calls use with a path to the socket that fits in a socket address,
// however deep the folder is.
func (l Layout) WithSocket(use func(path string) error) error {
	if len(l.Socket()) < len(unix.RawSockaddrUnix{}.Path) {
		return use(l.Socket())
	}
	dir, err := os.OpenFile(l.Run, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(l.Socket())))
}

// IsAbsent reports whether a dial failed because no daemon listens.
func IsAbsent(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED)
}
