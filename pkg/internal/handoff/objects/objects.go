// Package objects finds what could run among the git objects that a task has added, which need never
// have been in a work tree. A hostile pack can take any time or memory, so another process reads them.
package objects

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"syscall"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// Command is the hidden command that runs Inside.
const Command = "internal-objects"

// LinkPrefix is hashed ahead of where a link leads, so that no file that a person has read can stand in for it.
const LinkPrefix = "\x00symbolic link\x00"

// Limits of one reading.
const (
	patience  = 2 * time.Minute
	maxMemory = 2 << 30
	maxDepth  = 128
	// MaxSize is that of a program whose content is followed.
	MaxSize = 256 << 20
)

// A Query says which of a repository's objects are a task's.
type Query struct {
	Folder       string // the repository's own, as .git
	Loose, Packs []string
	// Tips are the commits that the host had. A pack that a task made can hold all of their history too.
	Tips []string
	// Named has the patterns of files that run for their name alone.
	Named map[kernel.Pattern]bool
}

// A Blob is a file that could run, or a link.
type Blob struct {
	Path   string // within the work tree
	Digest string
	Size   int64
	// For a file that is small enough to be judged: its bytes, and those of the versions that it replaced.
	Content []byte
	Before  [][]byte
}

// Read visits the blobs that a task has added, with no more right to files than a user has.
func Read(ctx context.Context, q Query, user *syscall.Credential, visit func(Blob)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var input, complaint bytes.Buffer
	if err := gob.NewEncoder(&input).Encode(q); err != nil {
		return err
	}
	child := exec.CommandContext(ctx, "/proc/self/exe", Command)
	child.Stdin, child.Stderr, child.Env, child.Dir = &input, &complaint, []string{"GOTRACEBACK=none"}, "/"
	child.SysProcAttr = &syscall.SysProcAttr{Credential: user, Setsid: true}
	output, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	for blobs := gob.NewDecoder(output); err == nil; {
		var b Blob
		if err = blobs.Decode(&b); err == nil {
			visit(b)
		}
	}
	if child.Process == nil {
		return err
	} else if !errors.Is(err, io.EOF) {
		cancel()
	}
	if err := child.Wait(); err != nil {
		said, _, _ := bytes.Cut(complaint.Bytes(), []byte("\n"))
		return fmt.Errorf("%w: %.200s", err, said)
	}
	return nil
}
