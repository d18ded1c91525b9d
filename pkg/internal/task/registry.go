// Package task keeps the live tasks, and takes each through its life.
package task

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/handoff"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/policy"
)

// linger is how long an ended task's rules stay, so that what it wrote to a
// socket just before it exited is still delivered.
const linger = 5 * time.Second

// Parts are what a Registry works with.
type Parts struct {
	Cgroup  string // under which tasks are made
	Kernel  *kernel.Kernel
	Egress  *egress.Engine
	Handoff *kernel.Handoff // nil if its programs did not load
	Pauses  *kernel.Pauses
	Store   *store.Store
	Log     *eventlog.Log
	Folder  *eventlog.Folder
}

// A Registry is safe for concurrent use.
type Registry struct {
	Parts
	BootID string
	stop   chan struct{}
	work   sync.WaitGroup

	pausing   sync.Mutex // held while a pause is read and written back
	attaching sync.Mutex // held, before any task's mu, while a cgroup or link changes hands

	mu      sync.Mutex
	byID    map[string]*task // live
	bySlot  map[uint32]*task // live, detached or lingering
	support Support
	lost    []*store.Task // that did not outlast a reboot or a reset, until Open
}

// Support is what the self-test has shown of this kernel.
type Support struct {
	Names   error // why names cannot be checked
	Handoff error // why files and sockets are not fully guarded
	// Fallback is what is offered then: client.BestEffort or policy.Scan.
	Fallback policy.Mode
	Files    *handoff.Guard
}

// NewRegistry takes over the tasks that an earlier daemon left, and takes those
// that are gone out of the kernel.
func NewRegistry(parts Parts) (*Registry, error) {
	bootID, err := readBootID()
	if err != nil {
		return nil, err
	}
	r := &Registry{
		Parts: parts, BootID: bootID, stop: make(chan struct{}),
		byID: map[string]*task{}, bySlot: map[uint32]*task{},
	}
	records, err := r.Store.Live()
	if err != nil {
		return nil, err
	}
	cgroups := cgroup.Children(r.Cgroup)
	var survivors []*task
	keys := map[uint32]bool{}
	for _, record := range records {
		t := &task{registry: r, record: record, quiet: !idSyntax.MatchString(record.ID)}
		if !t.quiet && record.BootID == r.BootID && (record.Attached != nil || slices.Contains(cgroups, t.cgroupPath())) {
			survivors, keys[record.Key] = append(survivors, t), true
			cgroups = slices.DeleteFunc(cgroups, func(path string) bool { return path == t.cgroupPath() })
			continue
		}
		if t.quiet {
			r.storeEnd(record, false)
		} else {
			r.lost = append(r.lost, record)
		}
	}
	for _, stray := range cgroups {
		err = errors.Join(err, cgroup.Destroy(stray))
	}
	if err := errors.Join(err, r.Kernel.Sweep(func(key uint32) bool { return keys[key] })); err != nil {
		return nil, err
	}
	if err := releaseEnded(r.instance()); err != nil {
		slog.Error("release the links of ended tasks", "error", err)
	}
	for i, t := range survivors {
		// Should two records name one part, the other task was taking it over.
		for j, other := range survivors {
			if t.record.State == client.Detached && t.record.Attached != nil && (other.record.State != client.Detached || j > i) {
				t.record.Attached = t.record.Attached.Without(other.record.Attached)
			}
		}
		t.record.Grants = slices.DeleteFunc(t.record.Grants, isOver)
		if err := t.enforce(); err != nil {
			return nil, fmt.Errorf("take over task %s: %w", t.record.ID, err)
		}
		t.takeOverParts()
		if r.bySlot[t.record.Key%r.Kernel.Slots()] = t; t.record.State != client.Detached {
			r.byID[t.record.ID] = t
		}
	}
	return r, nil
}

func readBootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// Inherited returns the earlier daemon's tasks that still run, and those that do not.
func (r *Registry) Inherited() (running, lost []*store.Task) {
	for _, t := range r.live() {
		running = append(running, t.record)
	}
	return running, r.lost
}

// Open ends the lost tasks, starts the others' timers, and holds every later
// task to what the kernel supports.
func (r *Registry) Open(support Support) {
	r.mu.Lock()
	lost := r.lost
	r.support, r.lost = support, nil
	r.mu.Unlock()
	for _, record := range lost {
		t := &task{registry: r, record: record}
		t.logEnd("it did not outlast a reboot or a reset", nil)
		r.storeEnd(record, true)
	}
	for _, t := range r.live() {
		t.reportGaps()
		t.watch()
	}
	r.work.Go(r.watchPauses)
	r.work.Go(r.watchLinks)
}

// storeEnd lets a daemon start on a full disk, or after a reboot no file would be marked. The next one tries again.
func (r *Registry) storeEnd(record *store.Task, writer bool) {
	if err := r.Store.End(*record, writer); err != nil {
		slog.Error("store the end of a task", "task", record.ID, "error", err)
	}
}

// Close stops watching the tasks, which stay enforced.
func (r *Registry) Close() {
	close(r.stop)
	r.work.Wait()
}

func (r *Registry) supported() Support {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.support
}

func (r *Registry) add(t *task) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	slots := r.Kernel.Slots()
	if r.byID[t.record.ID] != nil {
		return refusal(http.StatusConflict, "a task named %s is already running", t.record.ID)
	}
	if len(r.bySlot) >= int(slots) {
		return refusal(http.StatusConflict, "the node is at its limit of %d tasks", slots)
	}
	// The self-test's task leaves nothing that its key is needed for later.
	if err := r.Store.Add(t.record, func(key uint32) bool { return r.bySlot[key%slots] == nil }); err != nil && (!t.quiet || t.record.Key == 0) {
		return fmt.Errorf("store the task: %w", err)
	}
	r.byID[t.record.ID], r.bySlot[t.record.Key%slots] = t, t
	return nil
}

func refusal(status int, format string, args ...any) error {
	return &client.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// unlist frees a task's name.
func (r *Registry) unlist(t *task) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID[t.record.ID] == t {
		delete(r.byID, t.record.ID)
	}
}

func (r *Registry) named(id string) *task {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byID[id]
}

// live lists the tasks that are enforced, the detached ones too.
func (r *Registry) live() []*task {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(r.bySlot)), func(t *task) bool { return t.published.Load() == nil })
}

// with runs change on a live task, which nothing else changes meanwhile. To
// anyone but root, another user's task does not exist.
func (r *Registry) with(id string, actor *event.Actor, change func(*task) error) (*client.Task, error) {
	t := r.named(id)
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
	}
	if t == nil || t.ended || t.record.State == client.Detached || actor != nil && actor.UID != 0 && actor.UID != t.record.UID {
		return nil, refusal(http.StatusNotFound, "no task named %.140q is running", id)
	}
	if err := change(t); err != nil {
		return nil, err
	}
	return t.describe(), nil
}

// withRunning is with for what a quarantine forbids.
func (r *Registry) withRunning(id string, actor *event.Actor, change func(*task) error) (*client.Task, error) {
	return r.with(id, actor, func(t *task) error {
		if t.record.State == client.Quarantined {
			return errQuarantined(id)
		}
		return change(t)
	})
}

// End kills a task's processes and logs all that it has done.
func (r *Registry) End(id string, actor *event.Actor) (*client.Task, error) {
	return r.withRunning(id, actor, func(t *task) error { return t.end("") })
}

// SetPolicy gives a live task a new policy.
func (r *Registry) SetPolicy(id string, p *policy.Policy, actor *event.Actor) (*client.Task, error) {
	return r.withRunning(id, actor, func(t *task) error { return t.setPolicy(p, false, actor) })
}

// Join moves the calling process into a task. Just before that, vet must find it to be the same process.
func (r *Registry) Join(id string, actor *event.Actor, vet func() error) (*client.Task, error) {
	return r.withRunning(id, actor, func(t *task) error {
		if t.record.Attached != nil {
			return refusal(http.StatusConflict, "task %s was attached, so its own runtime starts its processes", id)
		}
		return cgroup.Move(t.cgroupPath(), actor.PID, vet)
	})
}

// Reload gives a policy to the tasks that follow its name.
func (r *Registry) Reload(p *policy.Policy) {
	digest := p.Digest()
	for _, t := range r.live() {
		t.mu.Lock()
		if record := t.record; !t.ended && record.State != client.Detached && record.Follows && record.Policy.Metadata.Name == p.Metadata.Name && record.PolicyDigest != digest {
			if err := t.setPolicy(p, true, nil); err != nil {
				slog.Error("reload a policy", "task", record.ID, "error", err)
				t.log(event.Event{Kind: event.KindGap, Reason: event.ReasonPolicyFault, Detail: err.Error()})
			}
		}
		t.mu.Unlock()
	}
}

// List returns the live and the detached tasks, oldest first.
func (r *Registry) List() []client.Task {
	list := []client.Task{}
	for _, t := range r.live() {
		t.mu.Lock()
		if !t.ended {
			list = append(list, *t.describe())
		}
		t.mu.Unlock()
	}
	slices.SortFunc(list, func(a, b client.Task) int { return a.Started.Compare(b.Started) })
	return list
}

// Records returns those of the live and the detached tasks, and waits for none of them.
func (r *Registry) Records() (records []*store.Task) {
	for _, t := range r.live() {
		if record := t.published.Load(); record != nil {
			records = append(records, record)
		}
	}
	return records
}

// Writer names the task with a key, live or ended. It returns nil if there is none.
func (r *Registry) Writer(key uint32) *event.Task {
	r.mu.Lock()
	t := r.bySlot[key%r.Kernel.Slots()]
	r.mu.Unlock()
	if t != nil {
		if subject := t.subject.Load(); subject != nil && subject.key == key {
			return subject.Task
		}
	}
	if record, ok := r.Store.Writer(key); ok {
		return record.Subject()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.lost, func(record *store.Task) bool { return record.Key == key }); i >= 0 {
		return r.lost[i].Subject()
	}
	return nil
}
