package handoff

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

// maxHashed keeps a huge sparse file from tying up the daemon.
const maxHashed = 2 << 30

func refusal(status int, format string, args ...any) error {
	return &client.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// open opens a regular file without following a link, touching a device or
// waiting for a pipe or a lease.
func open(path string) (*os.File, error) {
	if !filepath.IsAbs(path) {
		return nil, refusal(http.StatusBadRequest, "the path is not absolute")
	}
	handle, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ELOOP) {
		return nil, refusal(http.StatusBadRequest, "the path holds a symbolic link")
	} else if err != nil {
		return nil, refusal(http.StatusNotFound, "%v", err)
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil {
		return nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, refusal(http.StatusBadRequest, "not a regular file")
	}
	return os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", handle), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// digest returns "" for a file that is too large.
func digest(f *os.File) (string, error) {
	if info, err := f.Stat(); err != nil || info.Size() > maxHashed {
		return "", err
	}
	hash := sha256.New()
	if n, err := io.Copy(hash, io.LimitReader(f, maxHashed+1)); err != nil || n > maxHashed {
		return "", err
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), nil
}

func (g *Guard) explain(f *os.File, path string) (*client.File, kernel.Mark, error) {
	mark, err := g.kernel.Inspect(f)
	file := &client.File{Path: path, Marked: mark.InForce, Approved: mark.Approved && !mark.InForce}
	if err != nil || !file.Marked && !file.Approved {
		return file, mark, err
	}
	file.Task = g.writer(mark.Task)
	file.Written = time.Now().Add(-time.Duration(kernel.NowSeconds()-mark.WrittenAt) * time.Second).UTC().Truncate(time.Second)
	if file.Marked {
		file.Uses = map[policy.Use]policy.Mode{}
		for bit, use := range uses {
			if file.Uses[use] = policy.Off; mark.Refused&bit != 0 {
				file.Uses[use] = policy.Enforce
			} else if mark.Guarded&bit != 0 {
				file.Uses[use] = policy.Audit
			}
		}
	}
	file.Digest, err = digest(f)
	return file, mark, err
}

// Explain says who wrote a file, and what follows from that.
func (g *Guard) Explain(path string) (*client.File, error) {
	f, err := open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	file, _, err := g.explain(f, path)
	return file, err
}

// Approve lifts a file's mark, and reports whether it had one. What is approved
// is exactly what was hashed: any write that overlaps this leaves the mark in force.
func (g *Guard) Approve(path, wantDigest string) (file *client.File, lifted bool, err error) {
	f, err := open(path)
	if err != nil {
		return nil, false, err
	}
	defer f.Close()
	file, mark, err := g.explain(f, path)
	if err == nil && wantDigest != "" && file.Digest == "" {
		file.Digest, err = digest(f)
	}
	switch {
	case err != nil:
		return nil, false, err
	case wantDigest != "" && file.Digest == "":
		return nil, false, refusal(http.StatusConflict, "it is over the limit of 2 GiB for a digest")
	case wantDigest != "" && "sha256:"+strings.TrimPrefix(strings.ToLower(wantDigest), "sha256:") != file.Digest:
		return nil, false, refusal(http.StatusConflict, "its content is not the one that you named: it is now %s", file.Digest)
	case !file.Marked:
		return file, false, nil
	case mark.Writers > 0:
		return nil, false, refusal(http.StatusConflict, "it is still open for writing (end the task, or wait for it to close the file)")
	}
	if mark, err = g.kernel.Clear(f, mark.Writes); err != nil {
		return nil, false, err
	}
	if mark.InForce {
		return nil, false, refusal(http.StatusConflict, "a task wrote it again just now")
	}
	file.Marked, file.Approved, file.Uses = false, true, nil
	return file, true, nil
}
