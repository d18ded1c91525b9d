package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// The gate is a sandbox pod's first init container. It makes a file in a volume of its
// own, and exits once the daemon has removed that. So it needs no privilege, no
// network and no path of the node's, and nothing that an earlier daemon did can open it.
const (
	gateFile = "waiting"
	gatePoll = 50 * time.Millisecond
)

// WaitAtGate returns nil once the daemon has let the pod go on.
func WaitAtGate(ctx context.Context, folder string, out io.Writer) error {
	path := filepath.Join(folder, gateFile)
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	for say := time.After(5 * time.Second); ; {
		if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.New("stopped before the pod was enforced")
		case <-say:
			fmt.Fprintln(out, "waiting for Seamwall on this node to enforce the pod (see the pod's events, and whether Seamwall is ready there)")
		case <-time.After(gatePoll):
		}
	}
}

func (r *runtime) openGates(ctx context.Context) {
	for ctx.Err() == nil {
		pause := 10 * gatePoll
		for _, b := range r.list(func(string) bool { return true }) {
			if !b.ran {
				pause = gatePoll
			}
			if b.gate != "" && b.judged && b.fault == nil {
				openGate(b.gate)
			}
		}
		r.mu.Lock()
		settled := r.settled
		r.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-settled:
		case <-time.After(pause):
		}
	}
}

// openGate touches only an emptyDir, as whoever writes a pod can mount anything under the gate's name.
func openGate(folder string) {
	if filepath.Base(filepath.Dir(folder)) == "kubernetes.io~empty-dir" {
		_ = unix.Unlink(filepath.Join(folder, gateFile)) // it may not be there yet
	}
}
