package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/layout"
	"github.com/seamwall/seamwall/pkg/internal/policydir"
	"github.com/seamwall/seamwall/pkg/internal/version"
)

// Options configure a daemon.
type Options struct {
	Layout    layout.Layout
	PolicyDir string
	DNSGrace  time.Duration
}

// Run serves until the context ends. What is enforced then stays enforced.
func Run(ctx context.Context, opts Options) (err error) {
	l := opts.Layout
	if err := l.Make(); err != nil {
		return err
	}
	lock, err := lockInstance(l)
	if err != nil {
		return err
	}
	defer lock.release()

	n, err := openNode(l, opts.DNSGrace)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.close()) }()
	for _, f := range n.features() {
		if !f.Works {
			slog.Warn("unavailable", "feature", f.Name, "why", f.Detail)
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	api := &api{node: n, events: l.Events()}
	if opts.PolicyDir != "" {
		if api.policies, err = n.openPolicyDir(opts.PolicyDir); err != nil {
			return err
		}
		background.Go(func() { watchPolicyDir(ctx, api.policies) })
	}

	listener, err := listen(l)
	if err != nil {
		return err
	}
	defer os.Remove(l.Socket())
	server := &http.Server{
		Handler: api.routes(), ConnContext: api.identify, ReadHeaderTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	background.Go(func() {
		<-ctx.Done()
		patience, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		_ = server.Shutdown(patience) // what is still running then fails as its parts close
	})
	slog.Info("ready", "version", version.String(), "socket", l.Socket())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func listen(l layout.Layout) (listener *net.UnixListener, err error) {
	_ = os.Remove(l.Socket()) // the lock says that its daemon is gone
	err = l.WithSocket(func(path string) error {
		defer unix.Umask(unix.Umask(0o177))
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	})
	if err == nil {
		listener.SetUnlinkOnClose(false) // the path may have been a descriptor's
	}
	return listener, err
}

func (n *node) openPolicyDir(path string) (*policydir.Dir, error) {
	dir := policydir.New(path)
	dir.Changed = n.tasks.Reload
	dir.Fault = func(err error) {
		slog.Error("bad policy; its last good version stays in force", "error", err)
		n.Log.Append(event.Event{Kind: event.KindGap, Reason: event.ReasonPolicyFault, Count: 1, Detail: err.Error()})
	}
	dir.Vet = func(path string) error {
		if guarded := n.handoffErr == nil; !guarded {
			return nil
		}
		resolved, err := filepath.EvalSymlinks(path)
		if err != nil {
			return err
		}
		if resolved, err = filepath.Abs(resolved); err != nil {
			return err
		}
		file, err := n.files.Explain(resolved)
		if err == nil && file.Marked {
			return errors.New("a task wrote this file (read it, then `seamwall approve` it)")
		}
		return err
	}
	if err := dir.Scan(false); err != nil {
		return nil, fmt.Errorf("read --policy-dir: %w", err)
	}
	return dir, nil
}

func watchPolicyDir(ctx context.Context, dir *policydir.Dir) {
	tick := time.NewTicker(500 * time.Millisecond)
	defer tick.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		err := dir.Scan(true)
		if err != nil && !failing {
			dir.Fault(err)
		}
		failing = err != nil
	}
}
