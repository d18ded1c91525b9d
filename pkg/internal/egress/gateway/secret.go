package gateway

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/host/onnode"
	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
	"github.com/seamwall/seamwall/pkg/policy"
)

// No error here quotes what was read.

const (
	maxSecret = 16 << 10
	maxRoots  = 1 << 20
	maxLinks  = 16
)

// Vet returns why a task cannot use a credential now, or else perhaps a warning. It takes the folders that the task can write as root.
func Vet(c *policy.Credential, writable []string) (warning string, err error) {
	_, open, err := readSecret(c, writable)
	if err == nil {
		_, err = readRoots(c, writable)
	}
	if err != nil {
		return "", fmt.Errorf("credential %s: %w", c.Name, err)
	} else if open {
		warning = fmt.Sprintf("anyone can read the secret in %s, other tasks too (chmod 600 it)", c.Secret.File)
	}
	return warning, nil
}

// readSecret is called for each request, so a new secret counts at once and none is kept.
func readSecret(c *policy.Credential, writable []string) (secret string, open bool, err error) {
	content, mode, err := readTrusted(c.Secret.File, maxSecret, writable)
	if err != nil {
		return "", false, err
	}
	secret, problem := yamlfile.DecodeText(content)
	secret = strings.TrimSpace(secret)
	if n := len(secret); n > 1 && secret[0] == secret[n-1] && strings.ContainsRune(`"'`, rune(secret[0])) && c.Username == "" {
		secret = secret[1 : n-1]
	}
	if strings.HasSuffix(c.Prefix, " ") {
		secret = strings.TrimPrefix(secret, c.Prefix)
	}
	switch {
	case problem != nil:
		err = fmt.Errorf("%s is not text in UTF-8 or UTF-16", c.Secret.File)
	case secret == "":
		err = fmt.Errorf("%s is empty", c.Secret.File)
	case !httpguts.ValidHeaderFieldValue(secret):
		err = fmt.Errorf("%s must hold the secret alone, on one line", c.Secret.File)
	case c.Username == "" && strings.ContainsFunc(secret, func(c rune) bool { return c > '~' }):
		err = fmt.Errorf("%s has a character that is not ASCII, such as a curly quote or an invisible space", c.Secret.File)
	}
	return secret, mode&0o004 != 0, err
}

// readRoots returns nil for the node's own.
func readRoots(c *policy.Credential, writable []string) (*x509.CertPool, error) {
	if c.CA.File == "" {
		return nil, nil
	}
	content, _, err := readTrusted(c.CA.File, maxRoots, writable)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if text, _ := yamlfile.DecodeText(content); !roots.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("%s holds no certificate in PEM", c.CA.File)
	}
	return roots, nil
}

// readTrusted reads a file that only root can have written, by links that only root can have made.
// Otherwise a task could put in a key of its own, or point the daemon at any file.
func readTrusted(name string, limit int64, writable []string) (content []byte, mode uint32, err error) {
	fd, info, err := resolve(name, writable)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", name, err)
	}
	defer unix.Close(fd)
	switch {
	case info.Mode&unix.S_IFMT != unix.S_IFREG:
		return nil, 0, fmt.Errorf("%s is not a regular file", name)
	case info.Uid != 0 || info.Mode&0o022 != 0:
		return nil, 0, fmt.Errorf("others than root can change %s (chown root, and chmod 600 it)", name)
	}
	f, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", fd), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", name, errors.Unwrap(err))
	}
	defer f.Close()
	if content, err = io.ReadAll(io.LimitReader(f, limit+1)); int64(len(content)) > limit {
		err = fmt.Errorf("%s is over the limit of %d KiB", name, limit>>10)
	}
	return content, info.Mode, err
}

// resolve returns an O_PATH descriptor. The kernel follows no link for it.
func resolve(name string, writable []string) (fd int, info unix.Stat_t, err error) {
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
		case info.Uid != 0:
			return -1, info, fmt.Errorf("the link %s is not root's", reached)
		}
		if reached, rest, links = path.Dir(reached), string(target[:size])+"/"+rest, links+1; target[0] == '/' {
			reached = "/"
		}
	}
	return -1, info, unix.ELOOP
}
