// Package content remembers what tasks wrote that could run, by its digest, so that it is known wherever it turns up.
package content

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

// Limits. Past the node's, what is oldest of the task that has most is forgotten.
const (
	MaxOnNode = 1 << 16
	KeptFor   = 90 * 24 * time.Hour
)

// A Piece is a file's bytes, one entry of a config, or the lines that were added to a script.
type Piece struct {
	Task      uint32      `json:"task"`
	Guarded   kernel.Uses `json:"guarded"`
	Refused   kernel.Uses `json:"refused"`
	Written   int64       `json:"written"`        // Unix time
	Path      string      `json:"path"`           // that the task gave it
	Size      int64       `json:"size,omitempty"` // for lines, that of the script without them
	Lines     []uint32    `json:"lines,omitempty"`
	Committed bool        `json:"committed,omitempty"` // it is in a repository's objects
	Config    string      `json:"config,omitempty"`    // for an entry, a path that the catalogue takes for its kind of config
}

// Mark returns one that has the piece's task, time and uses.
func (p Piece) Mark() kernel.Mark {
	return kernel.Mark{Task: p.Task, Guarded: p.Guarded, Refused: p.Refused, WrittenAt: kernel.NowSeconds() - uint32(time.Now().Unix()-p.Written)}
}

// KeyOf returns an entry's key. That of a file's bytes is their digest.
func KeyOf(e formats.Entry) string {
	return fmt.Sprintf("entry:%x", sha256.Sum256(fmt.Appendf(nil, "%q%q", e.Key, e.Value)))
}

// Kernel is told what the content is like, so that it can hold back a suspect that has yet to be judged.
type Kernel interface {
	Await(l kernel.Likeness, like kernel.Mark, carried bool, spared int64) error
	StopAwaiting(kernel.Likeness) error
	AwaitOnly([]kernel.Likeness) error
	BeVigilant(bool) error
}

// KindOf returns the kind of config that a path is, and whether a repository can bring one.
type KindOf func(path string) (kind uint32, carried bool)

// Known is safe for concurrent use.
type Known struct {
	table  store.Table[Piece]
	kernel Kernel
	kindOf KindOf

	mu     sync.Mutex
	pieces map[string]Piece
	alike  map[kernel.Likeness]*likeness

	expected, vigilant bool
}

type likeness struct {
	pieces map[string]bool
	like   kernel.Mark
}

// Open reads what is stored, and tells the kernel.
func Open(s *store.Store, k Kernel, kindOf KindOf) (_ *Known, err error) {
	c := &Known{table: store.NewVitalTable[Piece](s, "content"), kernel: k, kindOf: kindOf, pieces: map[string]Piece{}, alike: map[kernel.Likeness]*likeness{}}
	c.expected = true // until the caller knows better
	for _, key := range c.table.Keys("") {
		if p, found := c.table.Get(key); found {
			err = errors.Join(err, c.index(key, p))
		}
	}
	return c, errors.Join(err, k.AwaitOnly(slices.Collect(maps.Keys(c.alike))), c.Expire(), c.keepVigil())
}

// Expect asks whether a task runs. The host can copy what that has written before it is known here.
func (c *Known) Expect(taskRuns func() bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expected = taskRuns()
	return c.keepVigil()
}

// keepVigil has the kernel make suspects only while any could turn out to be a task's.
func (c *Known) keepVigil() error {
	wanted := c.expected || len(c.pieces) > 0
	if wanted == c.vigilant {
		return nil
	} else if err := c.kernel.BeVigilant(wanted); err != nil {
		return err
	}
	c.vigilant = wanted
	return nil
}

func (c *Known) likenessOf(p Piece) (l kernel.Likeness, carried bool) {
	if len(p.Lines) > 0 {
		return kernel.Named(path.Base(p.Path)), false
	} else if p.Config == "" {
		return kernel.Likeness{Size: p.Size}, false
	}
	l.Kind, carried = c.kindOf(p.Config)
	return l, carried
}

func (c *Known) index(key string, p Piece) error {
	l, carried := c.likenessOf(p)
	if c.alike[l] == nil {
		c.alike[l] = &likeness{pieces: map[string]bool{}}
	}
	a := c.alike[l]
	a.pieces[key] = true
	// A lenient task does not loosen what a strict one wrote.
	c.pieces[key], a.like = p, kernel.Mark{Task: p.Task, Guarded: a.like.Guarded | p.Guarded, Refused: a.like.Refused | p.Refused}
	return errors.Join(c.kernel.Await(l, a.like, carried, p.Size), c.keepVigil())
}

// Add reports whether anything had to be forgotten for it. A piece that is known keeps its first task and path.
func (c *Known) Add(key string, p Piece) (crowded bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first, known := c.pieces[key]; known && p.Guarded&^first.Guarded|p.Refused&^first.Refused == 0 && (first.Committed || !p.Committed) {
		return false, nil
	} else if known {
		first.Guarded, first.Refused, first.Committed = first.Guarded|p.Guarded, first.Refused|p.Refused, first.Committed || p.Committed
		p = first
	} else if crowded = len(c.pieces) >= MaxOnNode; crowded {
		err = c.makeRoom()
	}
	c.table.Put(key, p)
	return crowded, errors.Join(err, c.index(key, p))
}

// makeRoom frees a sixteenth, so that its cost is spread over as many pieces.
func (c *Known) makeRoom() (err error) {
	byTask, largest := map[uint32][]string{}, uint32(0)
	for key, p := range c.pieces {
		if byTask[p.Task] = append(byTask[p.Task], key); len(byTask[p.Task]) > len(byTask[largest]) {
			largest = p.Task
		}
	}
	keys := byTask[largest]
	slices.SortFunc(keys, func(a, b string) int { return cmp.Compare(c.pieces[a].Written, c.pieces[b].Written) })
	for _, key := range keys[:min(len(keys), MaxOnNode/16)] {
		err = errors.Join(err, c.remove(key))
	}
	return err
}

// Get returns a piece that awaits review.
func (c *Known) Get(key string) (Piece, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, found := c.pieces[key]
	return p, found
}

// HasSize reports whether a file of this size is worth hashing.
func (c *Known) HasSize(size int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.alike[kernel.Likeness{Size: size}] != nil
}

// Tasks returns those that wrote any of it.
func (c *Known) Tasks() map[uint32]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	tasks := map[uint32]bool{}
	for _, p := range c.pieces {
		tasks[p.Task] = true
	}
	return tasks
}

// Committed returns, by the path that it was given, a task that has put what could run in a repository's objects.
func (c *Known) Committed() map[string]uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	tasks := map[string]uint32{}
	for _, p := range c.pieces {
		if p.Committed {
			tasks[p.Path] = p.Task
		}
	}
	return tasks
}

// Forget is for what has been approved or reverted.
func (c *Known) Forget(keys ...string) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		err = errors.Join(err, c.remove(key))
	}
	return err
}

// Expire forgets what is older than KeptFor.
func (c *Known) Expire() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, p := range c.pieces {
		if time.Since(time.Unix(p.Written, 0)) > KeptFor {
			err = errors.Join(err, c.remove(key))
		}
	}
	return err
}

func (c *Known) remove(key string) error {
	p, found := c.pieces[key]
	if !found {
		return nil
	}
	delete(c.pieces, key)
	c.table.Delete(key)
	l, _ := c.likenessOf(p)
	if delete(c.alike[l].pieces, key); len(c.alike[l].pieces) > 0 {
		return nil
	}
	delete(c.alike, l)
	return c.kernel.StopAwaiting(l)
}
