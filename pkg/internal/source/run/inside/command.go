package inside

import (
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The statuses that are not the command's own, as timeout(1) and shells have them.
const (
	StatusFailed    = 125
	statusCannotRun = 126
	statusNotFound  = 127
)

// Fail says what could not be done, and returns the status.
func Fail(status int, what string, err error) int {
	if quoted := strconv.Quote(what); quoted[1:len(quoted)-1] != what {
		what = quoted
	}
	_, _ = unix.Write(2, []byte("seamwall: "+what+": "+err.Error()+"\n")) // there is nobody else to tell
	return status
}

func executable(path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	} else if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	return unix.Access(path, unix.X_OK)
}

func find(command string, env []string) (path string, err error) {
	if strings.Contains(command, "/") {
		return command, executable(command)
	}
	for _, pair := range env {
		if folders, isPath := strings.CutPrefix(pair, "PATH="); isPath {
			for folder := range strings.SplitSeq(folders, ":") {
				if path = folder + "/" + command; folder == "" {
					path = "./" + command
				}
				if executable(path) == nil {
					return path, nil
				}
			}
		}
	}
	return "", unix.ENOENT
}

// Start finds and starts a command as a shell does. It returns 0, or the status of a failure.
func Start(argv, env []string, start func(path string, argv []string) error) int {
	path, err := find(argv[0], env)
	if err == nil {
		if err = start(path, argv); errors.Is(err, unix.ENOEXEC) {
			err = start("/bin/sh", append([]string{"sh", path}, argv[1:]...))
		}
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, unix.ENOENT):
		return Fail(statusNotFound, argv[0], errors.New("command not found"))
	}
	return Fail(statusCannotRun, argv[0], err)
}
