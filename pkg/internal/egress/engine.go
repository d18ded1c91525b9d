// Package egress is the daemon's half of the allowlist. It compiles policies
// into the kernel's tables, answers for tasks' DNS, checks the names that their
// connections give, and turns the kernel's counts into events.
//
// The bytes that it judges never leave from the task. It drops the task's
// packet and sends its own copy, so they cannot change after the verdict, and
// BPF can refuse all that did not come this way.
package egress

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress/firewall"
	"github.com/seamwall/seamwall/pkg/internal/egress/packet"
	"github.com/seamwall/seamwall/pkg/internal/egress/sockdiag"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// Options configure an Engine.
type Options struct {
	Table string        // the name of its nftables table
	Grace time.Duration // see DefaultGrace
	Emit  func(event.Event)
}

// An Engine serves every task of a daemon.
type Engine struct {
	kernel    *kernel.Kernel
	table     string
	grace     uint32
	emit      func(event.Event)
	inherited map[uint32][]kernel.Memo // until Start

	sockets  *sockdiag.Conn
	sender   *packet.Sender
	firewall atomic.Pointer[firewall.Firewall] // nil without name checks
	hellos   hellos

	stop    context.CancelFunc
	closers []io.Closer
	workers sync.WaitGroup

	mu     sync.RWMutex
	guards map[uint32]*Guard
}

// New returns an engine. Add the tasks of an earlier daemon, then call Start.
func New(k *kernel.Kernel, opts Options) (*Engine, error) {
	memos, err := k.Memos()
	return &Engine{
		kernel: k, table: opts.Table, grace: uint32(opts.Grace.Seconds()), emit: opts.Emit,
		inherited: memos, guards: map[uint32]*Guard{}, stop: func() {},
	}, err
}

// Start begins reporting and serving. If only the name checks cannot work here,
// it says why in namesErr, and address rules work without them.
func (e *Engine) Start() (namesErr, err error) {
	e.inherited = nil
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	if err := e.kernel.RemoveInheritedRulesets(); err != nil {
		return nil, err
	}
	if e.sockets, err = sockdiag.Open(); err != nil {
		return nil, err
	}
	e.closers = append(e.closers, e.sockets)
	namesErr = e.startNames(ctx)
	return namesErr, e.startReports(ctx)
}

func (e *Engine) startNames(ctx context.Context) (err error) {
	if e.sender, err = packet.NewSender(firewall.LocalMark); err != nil {
		return err
	}
	queue, err := e.startQueue(ctx, uint16(crc32.ChecksumIEEE([]byte(e.table))))
	if err != nil {
		return err
	}
	if err := e.startRelays(ctx); err != nil {
		return err
	}
	var members []firewall.Member
	for _, g := range e.all() {
		members = append(members, g.member())
	}
	fw, err := firewall.Install(e.table, queue, kernel.SteerMark, members)
	e.firewall.Store(fw)
	return err
}

// Close stops serving. Tasks stay enforced, and their new names wait.
func (e *Engine) Close() error {
	e.stop()
	var err error
	for _, c := range e.closers {
		err = errors.Join(err, c.Close())
	}
	e.workers.Wait()
	if fw := e.firewall.Load(); fw != nil {
		err = errors.Join(err, fw.Close())
	}
	if e.sender != nil {
		err = errors.Join(err, e.sender.Close())
	}
	return err
}

func (e *Engine) guard(key uint32) *Guard {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.guards[key]
}

func (e *Engine) all() []*Guard {
	e.mu.RLock()
	defer e.mu.RUnlock()
	guards := make([]*Guard, 0, len(e.guards))
	for _, g := range e.guards {
		guards = append(guards, g)
	}
	return guards
}

func logError(what string, err error) {
	if err != nil {
		slog.Error(what, "error", err)
	}
}
