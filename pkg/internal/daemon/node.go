// Package daemon wires the parts of Seamwall together and serves the API.
package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/egress"
	"github.com/seamwall/seamwall/pkg/internal/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/handoff"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/layout"
	"github.com/seamwall/seamwall/pkg/internal/selftest"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/internal/task"
)

// A node is the running parts of one instance.
type node struct {
	task.Parts
	tasks      *task.Registry
	files      *handoff.Guard // nil unless handoffErr is
	namesErr   error
	handoffErr error
	closers    []func() error
}

// openNode takes over what is in the kernel, and tests what the kernel enforces.
func openNode(l layout.Layout, grace time.Duration) (_ *node, err error) {
	n := &node{Parts: task.Parts{Cgroup: "/" + l.Name}}
	defer func() {
		if err != nil {
			_ = n.close()
		}
	}()
	if err := n.openState(l); err != nil {
		return nil, err
	}
	if err := n.openKernel(l); err != nil {
		return nil, err
	}
	if n.Egress, err = egress.New(n.Kernel, egress.Options{Table: l.Name, Grace: grace, Emit: n.emit}); err != nil {
		return nil, err
	}
	n.closers = append(n.closers, n.Egress.Close)
	if n.tasks, err = task.NewRegistry(n.Parts); err != nil {
		return nil, err
	}
	if n.namesErr, err = n.Egress.Start(); err != nil {
		return nil, err
	}
	n.closers = append(n.closers, func() error { n.tasks.Close(); return nil })
	if err := n.selfTest(); err != nil {
		return nil, err
	}
	n.tasks.Open(n.namesErr, n.handoffErr)
	debug.FreeOSMemory() // loading reads the kernel's types, which are not needed again
	return n, nil
}

func (n *node) openState(l layout.Layout) (err error) {
	if n.Store, err = store.Open(l.Store()); err != nil {
		return err
	}
	n.closers = append(n.closers, n.Store.Close)
	if n.Log, err = openLog(l); err != nil {
		return err
	}
	n.Folder = eventlog.NewFolder(n.Log)
	n.closers = append(n.closers, n.Log.Close, func() error { n.Folder.Close(); return nil })
	return nil
}

func openLog(l layout.Layout) (*eventlog.Log, error) {
	hostname, _ := os.Hostname() // an event is still worth having without it
	return eventlog.Open(l.Events(), hostname)
}

func (n *node) openKernel(l layout.Layout) (err error) {
	if err := cgroup.Make(n.Cgroup); err != nil {
		return err
	}
	if err := l.MakePins(); err != nil {
		return err
	}
	if n.Kernel, err = kernel.Open(l.Pins()); errors.Is(err, kernel.ErrRefused) {
		return fmt.Errorf("%w (it needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN on the host, outside any user namespace)", err)
	} else if err != nil {
		return err
	}
	n.closers = append(n.closers, n.Kernel.Close)

	if n.Handoff, n.handoffErr = n.Kernel.OpenHandoff(); errors.Is(n.handoffErr, kernel.ErrRefused) {
		n.handoffErr = errors.New("this kernel refuses LSM and tracing programs (use a host or virtual machine that allows them)")
	}
	if n.Handoff != nil {
		n.closers = append(n.closers, n.Handoff.Close)
		if n.Handoff.Inherited {
			return nil
		}
	}
	writers, err := n.Store.ForgetWriters()
	if writers > 0 {
		n.Log.Append(event.Event{Kind: event.KindGap, Reason: event.ReasonMarksLost, Count: 1, Detail: fmt.Sprintf("the files of %d earlier tasks are no longer guarded", writers)})
	}
	return err
}

func (n *node) selfTest() (err error) {
	if n.Handoff != nil {
		if n.files, err = handoff.Start(n.Handoff, n.tasks.Writer, n.emit); err != nil {
			return err
		}
		n.closers = append(n.closers, n.files.Close)
	}
	result, err := selftest.Run(n.tasks)
	if err := cmp.Or(err, result.Egress); err != nil {
		return err
	}
	n.namesErr, n.handoffErr = cmp.Or(n.namesErr, result.Names), cmp.Or(n.handoffErr, result.Handoff)
	return nil
}

func (n *node) emit(e event.Event) {
	if !selftest.Caused(&e) {
		n.Folder.Add(e)
	}
}

func (n *node) features() []client.Feature {
	feature := func(name string, err error, shown string) client.Feature {
		if err != nil {
			return client.Feature{Name: name, Detail: err.Error()}
		}
		return client.Feature{Name: name, Works: true, Detail: shown}
	}
	return []client.Feature{
		feature(client.FeatureEgress, nil, "an allowed address was reached, and another refused"),
		feature(client.FeatureNames, n.namesErr, "a denied question and a denied Host were refused, and an allowed Host passed"),
		feature(client.FeatureHandoff, n.handoffErr, "a file that a task wrote could be neither executed nor mapped"),
	}
}

func (n *node) close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// Probe tests the kernel with an instance of its own, and leaves nothing behind.
func Probe() (features []client.Feature, err error) {
	dir, err := os.MkdirTemp("", "seamwall-doctor-")
	if err != nil {
		return nil, err
	}
	l, err := layout.New(dir)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, clearKernel(l), os.RemoveAll(dir)) }()
	n, err := openNode(l, egress.DefaultGrace)
	if err != nil {
		untested := "not tested, as it needs egress"
		return []client.Feature{{Name: client.FeatureEgress, Detail: err.Error()}, {Name: client.FeatureNames, Detail: untested}, {Name: client.FeatureHandoff, Detail: untested}}, nil
	}
	return n.features(), n.close()
}
