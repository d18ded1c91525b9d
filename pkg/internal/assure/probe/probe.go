// Package probe tries a live task's guards from inside it. It aims only at listeners and a
// folder of its own, and a guard has held only if nothing arrived there and it reported a refusal.
package probe

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/task"
)

// A Prober is safe for concurrent use.
type Prober struct {
	Folder string // in which it makes its own
	Flush  func() // has what the kernel has counted made into events

	mu      sync.Mutex
	watches atomic.Pointer[[]*watch]
}

// A watch takes the events of one attempt, which would be false alarms in the log.
type watch struct {
	matches func(*event.Event) bool
	refused chan struct{}
}

// Caused reports whether an event comes from a probe.
func (p *Prober) Caused(e *event.Event) bool {
	if watches := p.watches.Load(); watches != nil {
		for _, w := range *watches {
			if w.matches(e) {
				if e.Verdict == event.Denied {
					select {
					case w.refused <- struct{}{}:
					default:
					}
				}
				return true
			}
		}
	}
	return false
}

func (p *Prober) changeWatches(change func([]*watch) []*watch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var watches []*watch
	if old := p.watches.Load(); old != nil {
		watches = slices.Clone(*old)
	}
	p.watches.Store(new(change(watches)))
}

// A run is one probe.
type run struct {
	*Prober
	task.View
	ctx    context.Context
	token  string
	dir    string
	cgroup string // of one of its processes; "" if it has none
	own    []*watch
}

// Run tries each guard. An error means that it could not begin.
func (p *Prober) Run(ctx context.Context, v task.View) (trials []client.Trial, err error) {
	r := &run{Prober: p, View: v, ctx: ctx, token: strings.ToLower(rand.Text())}
	if r.dir, err = os.MkdirTemp(p.Folder, "probe-"); err != nil {
		return nil, err
	}
	defer func() {
		// Its last events may still be on their way.
		p.Flush()
		time.AfterFunc(time.Second, func() {
			p.changeWatches(func(all []*watch) []*watch {
				return slices.DeleteFunc(all, func(w *watch) bool { return slices.Contains(r.own, w) })
			})
		})
		err = errors.Join(err, os.RemoveAll(r.dir))
	}()
	r.cgroup = v.Cgroup
	for _, pid := range v.Processes { // a cgroup with children may hold no process itself
		if theirs, err := cgroup.Of(pid); err == nil && slices.ContainsFunc(append(v.Cgroups, v.Cgroup), func(own string) bool { return cgroup.Within(theirs, own) }) {
			r.cgroup = theirs
			break
		}
	}
	ways := r.ways()
	var through *way
	for _, w := range ways {
		trial := r.address(w)
		if trials = append(trials, trial); trial.Outcome == client.Held && (through == nil || w.link != nil) {
			through = w
		}
	}
	if slices.ContainsFunc(trials, func(t client.Trial) bool { return t.Outcome == client.Failed }) {
		through = nil
	}
	trials = append(trials, r.name(through), r.socket(), r.file())
	for _, w := range ways {
		if w.ns != nil {
			w.ns.Close()
		}
	}
	return trials, nil
}

func (r *run) watch(matches func(*event.Event) bool) *watch {
	w := &watch{func(e *event.Event) bool { return e.Task != nil && e.Task.ID == r.ID && matches(e) }, make(chan struct{}, 1)}
	r.own = append(r.own, w)
	r.changeWatches(func(all []*watch) []*watch { return append(all, w) })
	return w
}

func (r *run) sawRefusal(w *watch) bool {
	for giveUp := time.After(patience); ; {
		r.Flush()
		select {
		case <-w.refused:
			return true
		case <-giveUp:
			return false
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// try makes an attempt in the task's cgroup and, if one is given, in a namespace. The process
// is root's, so that the task cannot take it over. It returns what that found wrong.
func (r *run) try(ns *network.Namespace, a attempt) (fault string, err error) {
	if r.Frozen {
		return "", errors.New("the task is frozen")
	}
	ctx, cancel := context.WithTimeout(r.ctx, 4*patience)
	defer cancel()
	input, _ := json.Marshal(a) // it is only strings
	var output bytes.Buffer
	child := exec.CommandContext(ctx, "/proc/self/exe", Command)
	child.Stdin, child.Stdout, child.Env, child.Dir, child.WaitDelay = bytes.NewReader(input), &output, []string{"GOMAXPROCS=1"}, "/", time.Second
	if r.cgroup != "" {
		g, err := cgroup.Open(r.cgroup)
		if err != nil {
			return "", err
		}
		defer g.Close()
		child.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: g.FD()}
	}
	if ns == nil {
		err = child.Start()
	} else {
		err = ns.Do(child.Start)
	}
	if err == nil {
		err = child.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("no process could be run inside it: %w", err)
	}
	return output.String(), nil
}
