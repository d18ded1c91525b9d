package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

func outFlag(what string) cli.Flag {
	return &cli.StringFlag{Name: "out", Usage: "write the " + what + " to `FILE`", DefaultText: "standard output, unless that is a terminal"}
}

// writeOut writes to --out or to standard output. In place of a terminal it makes
// a new file with the usual name. A file appears whole, and is the caller's own.
func writeOut(c *cli.Context, usual string, write func(io.Writer) error) error {
	return writeTo(c.String("out"), usual, 0o600, write)
}

func writeTo(path, usual string, mode os.FileMode, write func(io.Writer) error) error {
	if path == "-" || path == "/dev/stdout" || path == "" && !term.IsTerminal(1) {
		return writeBuffered(os.Stdout, write)
	}
	if path == "" {
		if path = usual; exists(path) {
			return usagef("%s exists (give --out %[1]s to replace it)", text.ShellWord(path))
		}
	}
	// A task may have left a link in its workspace, for root to write through.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return usagef("%s is not a regular file (give the name of one)", text.ShellWord(path))
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".seamwall-")
	if failed := (*os.PathError)(nil); errors.As(err, &failed) {
		return fmt.Errorf("write %s: %w", path, failed.Err)
	} else if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_ = f.Chmod(mode) // some file systems have no modes
	uid, noUID := strconv.Atoi(os.Getenv("SUDO_UID"))
	if gid, noGID := strconv.Atoi(os.Getenv("SUDO_GID")); noUID == nil && noGID == nil && os.Geteuid() == 0 {
		_ = f.Chown(uid, gid) // some file systems have no owners
	}
	if err := errors.Join(writeBuffered(f, write), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "seamwall: wrote", text.Escape(path))
	return nil
}

func writeBuffered(w io.Writer, write func(io.Writer) error) error {
	buffered := bufio.NewWriterSize(w, 64<<10)
	if err := write(buffered); err != nil {
		return err
	}
	return buffered.Flush()
}
