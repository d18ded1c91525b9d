package gateway

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/host/onnode"
	"github.com/seamwall/seamwall/pkg/policy"
)

const maxLinks = 16

// readTrusted reads a file that only root can have written, by links that only root can have made.
// Otherwise a task could put in a key of its own, or point the daemon at any file.
func readTrusted(name string, limit int64, writable []string) (content []byte, mode uint32, err error) {
	content, info, err := readFile(name, limit, writable, 0)
	if err == nil && (info.Uid != 0 || info.Mode&0o022 != 0) {
		return nil, 0, fmt.Errorf("others than root can change %s (chown root, and chmod 600 it)", name)
	}
	return content, info.Mode, err
}

// readFile follows the links of root's and of one other user's.
func readFile(name string, limit int64, writable []string, user int) (content []byte, info unix.Stat_t, err error) {
	fd, info, err := resolve(name, writable, user)
	if err != nil {
		return nil, info, fmt.Errorf("%s: %w", name, err)
	}
	defer unix.Close(fd)
	if info.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, info, fmt.Errorf("%s is not a regular file", name)
	} else if info.Size == 0 { // as are those in /proc, some of which wait for ever
		return nil, info, nil
	}
	f, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", fd), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, info, fmt.Errorf("%s: %w", name, errors.Unwrap(err))
	}
	defer f.Close()
	if content, err = io.ReadAll(io.LimitReader(f, limit+1)); int64(len(content)) > limit {
		err = fmt.Errorf("%s is over the limit of %d KiB", name, limit>>10)
	}
	return content, info, err
}

// resolve returns an O_PATH descriptor. The kernel follows no link for it.
func resolve(name string, writable []string, user int) (fd int, info unix.Stat_t, err error) {
	root, err := unix.Open(onnode.Path("/"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, info, err
	}
	defer unix.Close(root)
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	for reached, rest, links := "/", name, 0; links <= maxLinks; {
		var next string
		next, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		reached = path.Join(reached, next)
		for _, folder := range writable {
			if nofollow.Within(reached, folder) {
				return -1, info, fmt.Errorf("the task can write %s as root (keep the file in %s)", folder, policy.SecretsFolder)
			}
		}
		if fd, err = unix.Openat2(root, "."+reached, how); err != nil {
			return -1, info, err
		}
		var target [unix.PathMax]byte
		size, isLink := 0, false
		if err = unix.Fstat(fd, &info); err == nil && info.Mode&unix.S_IFMT == unix.S_IFLNK {
			isLink = true
			size, err = unix.Readlinkat(fd, "", target[:])
		}
		if err == nil && !isLink && rest == "" {
			return fd, info, nil
		}
		switch _ = unix.Close(fd); {
		case err != nil:
			return -1, info, err
		case !isLink:
			continue
		case info.Uid != 0 && int(info.Uid) != user:
			return -1, info, fmt.Errorf("the link %s is not root's", reached)
		}
		if reached, rest, links = path.Dir(reached), string(target[:size])+"/"+rest, links+1; target[0] == '/' {
			reached = "/"
		}
	}
	return -1, info, unix.ELOOP
}
