package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
)

// Patience is how long it is worth waiting for a disk.
const Patience = 10 * time.Second

const (
	writeEvery   = time.Second // what nobody waits for, and what has failed
	stalledAfter = 2 * time.Second
)

// A commit is one transaction, from when changes begin to gather for it.
type commit struct {
	journal *journalChange
	done    chan struct{}
	err     error
}

func newCommit() *commit { return &commit{done: make(chan struct{})} }

// write is the only goroutine that writes the file.
func (s *Store) write() {
	defer close(s.stopped)
	for tick := time.Tick(writeEvery); ; {
		select {
		case <-s.closing:
			s.commit()
			return
		case <-s.wake:
		case <-tick:
		}
		s.commit()
	}
}

// commit leaves the tables' changes pending if it fails.
func (s *Store) commit() {
	s.mu.Lock()
	c, changes, sequences := s.next, maps.Clone(s.pending), maps.Clone(s.sequences)
	s.next, s.began = newCommit(), time.Now()
	s.mu.Unlock()
	defer close(c.done)

	if c.err = s.use(s.checkFile); c.err == nil && (len(changes)+len(sequences) > 0 || c.journal != nil) {
		c.err = s.use(func() error {
			return s.db.Update(func(tx *bolt.Tx) error { return errors.Join(writeTables(tx, changes, sequences), c.journal.write(tx)) })
		})
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.began, s.fault = time.Time{}, c.err
	if c.err != nil {
		return
	}
	maps.DeleteFunc(s.sequences, func(table string, n uint64) bool { return sequences[table] == n })
	for at, value := range changes {
		if s.pending[at] == value {
			delete(s.pending, at)
			s.waiting -= at.size(*value)
		}
	}
}

func writeTables(tx *bolt.Tx, changes map[cell]*[]byte, sequences map[string]uint64) (err error) {
	// Out of order, a large transaction takes quadratic time.
	for _, c := range slices.SortedFunc(maps.Keys(changes), func(a, b cell) int { return cmp.Compare(a.key, b.key) }) {
		b, fault := tx.CreateBucketIfNotExists([]byte(c.table))
		if fault != nil {
			return fault
		}
		if value := *changes[c]; value == nil {
			err = errors.Join(err, b.Delete([]byte(c.key)))
		} else {
			err = errors.Join(err, b.Put([]byte(c.key), value))
		}
	}
	for table, n := range sequences {
		b, fault := tx.CreateBucketIfNotExists([]byte(table))
		if fault != nil {
			return fault
		}
		err = errors.Join(err, b.SetSequence(max(n, b.Sequence())))
	}
	return err
}

// Sync returns once every change so far is on the disk, or says why not. Its
// patience runs from when the disk last answered, so a stalled one fails at once.
func (s *Store) Sync(patience time.Duration) error { return s.await(patience, nil) }

func (s *Store) await(patience time.Duration, prepare func(*commit)) error {
	if err := s.Damage(); err != nil {
		return err
	}
	s.mu.Lock()
	c := s.next
	if !s.began.IsZero() {
		patience -= time.Since(s.began)
	}
	if prepare != nil && patience > 0 {
		prepare(c)
	}
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
	select {
	case <-c.done:
		if patience > 0 {
			return c.err
		}
	case <-s.stopped:
		return errors.New("the store is closed")
	case <-time.After(patience):
	}
	return s.stalled()
}

func (s *Store) stalled() error { return fmt.Errorf("the disk of %s does not answer", s.db.Path()) }

// Fault says why changes are not reaching the disk just now, or returns nil.
func (s *Store) Fault() error {
	if err := s.Damage(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.began.IsZero() && time.Since(s.began) > stalledAfter {
		return s.stalled()
	}
	return s.fault
}
