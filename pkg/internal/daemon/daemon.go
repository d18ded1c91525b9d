package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/daemon/config"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/source/kubernetes"
	"github.com/seamwall/seamwall/pkg/internal/version"
)

// Options configure a daemon.
type Options struct {
	config.Config
	Layout layout.Layout
	// Replace has it stop a daemon that is running, and take over.
	Replace bool
}

// Check finds what it can of the faults that would keep a daemon from starting, and changes nothing.
func Check(opts Options) error {
	_, err := loadCatalogue(opts.Catalogue)
	return err
}

// Run serves until the context ends. What is enforced then stays enforced.
func Run(ctx context.Context, opts Options) (err error) {
	boundGarbage()
	l := opts.Layout
	if err := l.Make(); err != nil {
		return err
	}
	take := lockInstance
	if opts.Replace {
		take = stopDaemon
	}
	lock, err := take(l)
	if err != nil {
		return err
	}
	defer lock.release()

	watch := monitor{patient: os.Getenv("NOTIFY_SOCKET") != ""}
	if opts.MetricsAddress != "" {
		stop, err := watch.serve(opts.MetricsAddress)
		if err != nil {
			return err
		}
		defer stop()
	}
	hostname, _ := os.Hostname() // an event is still worth having without it
	opts.Node = cmp.Or(opts.Node, hostname)
	n, err := openNode(opts, watch.metrics)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.close()) }()
	n.moreChecks = append(n.moreChecks, watch.checks)
	for _, f := range n.features() {
		if !f.Works {
			slog.Warn("unavailable", "feature", f.Name, "why", f.Detail)
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	api := &api{node: n, events: l.Events(), group: -1}
	if opts.Group != nil {
		if api.group, err = strconv.Atoi(opts.Group.Gid); err != nil {
			return err
		}
	}
	background.Go(func() { n.collectUnlogged(ctx, l) })
	background.Go(func() { n.Log.Keep(ctx, n.revisionsInUse) })
	if opts.PolicyDir != "" {
		if n.policies, err = n.openPolicyDir(opts.PolicyDir); err != nil {
			return err
		}
		background.Go(func() { watchPolicyDir(ctx, n.policies) })
	}
	if opts.Kubernetes != nil {
		pods, err := kubernetes.New(kubernetes.Options{Kubernetes: *opts.Kubernetes, Node: opts.Node, BootID: n.tasks.BootID, Tasks: n.tasks, Store: n.Store, Log: n.Log.Append})
		if err != nil {
			return err
		}
		n.pods.Store(pods)
		n.moreChecks = append(n.moreChecks, pods.Checks)
		background.Go(func() { pods.Run(ctx) })
	}

	listener, err := listen(l, api.group)
	if err != nil {
		return err
	}
	defer os.Remove(l.Socket())
	server := &http.Server{
		Handler: api.routes(), ConnContext: api.identify, ReadHeaderTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	background.Go(func() {
		watch.attend(ctx, n)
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

// listen opens the socket to root and to a group, unless that is -1.
func listen(l layout.Layout, group int) (listener *net.UnixListener, err error) {
	_ = os.Remove(l.Socket()) // the lock says that its daemon is gone
	err = l.WithSocket(func(path string) error {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // the path may have been a descriptor's
	// Each caller is vetted too, so the moment before this lets nobody in.
	if err = os.Chmod(l.Socket(), 0o600); group >= 0 {
		var dir unix.Stat_t
		if err = errors.Join(err, unix.Stat(l.Run, &dir)); dir.Mode&0o001 == 0 {
			err = errors.Join(err, os.Chown(l.Run, -1, group), unix.Chmod(l.Run, dir.Mode&0o7707|0o010))
		}
		err = errors.Join(err, os.Chown(l.Socket(), -1, group), os.Chmod(l.Socket(), 0o660))
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
