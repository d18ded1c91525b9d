package store

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"
)

// maxPending is how many bytes may wait for the disk. Past it, only vital tables take new values.
const maxPending = 128 << 20

type cell struct{ table, key string }

func (c cell) size(value []byte) int { return 64 + len(c.key) + len(value) }

// A Table maps keys, mostly paths, to values. A change is seen at once and
// reaches the disk within a second, or once there is room.
type Table[T any] struct {
	store *Store
	name  string
	vital bool
}

// NewTable names a table, which is made at its first change.
func NewTable[T any](s *Store, name string) Table[T] { return Table[T]{s, name, false} }

// NewVitalTable names one that loses no change however long the disk fails. Its user must bound it.
func NewVitalTable[T any](s *Store, name string) Table[T] { return Table[T]{s, name, true} }

// Get returns a key's value.
func (t Table[T]) Get(key string) (value T, found bool) {
	t.store.mu.Lock()
	pending := t.store.pending[cell{t.name, key}]
	t.store.mu.Unlock()
	if pending != nil {
		return value, json.Unmarshal(*pending, &value) == nil
	}
	_ = t.store.view(func(tx *bolt.Tx) error { // what cannot be read is absent
		if b := tx.Bucket([]byte(t.name)); b != nil {
			if stored := b.Get([]byte(key)); stored != nil {
				found = json.Unmarshal(stored, &value) == nil
			}
		}
		return nil
	})
	return value, found
}

// Put sets a key's value.
func (t Table[T]) Put(key string, value T) {
	encoded, _ := json.Marshal(value) // no table holds a type that can fail
	t.set(key, encoded)
}

// Delete removes a key.
func (t Table[T]) Delete(key string) { t.set(key, nil) }

func (t Table[T]) set(key string, encoded []byte) {
	if key == "" || len(key) > bolt.MaxKeySize {
		return
	}
	s, at := t.store, cell{t.name, key}
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.pending[at]; old != nil {
		s.waiting -= at.size(*old)
	} else if s.waiting > maxPending && encoded != nil && !t.vital {
		return
	}
	s.pending[at] = &encoded
	s.waiting += at.size(encoded)
}

// Keys returns, in order, the keys that begin with a prefix.
func (t Table[T]) Keys(prefix string) []string {
	// The pending ones first, or one that is being written could be in neither.
	exists := map[string]bool{}
	t.store.mu.Lock()
	for c, value := range t.store.pending {
		if c.table == t.name && strings.HasPrefix(c.key, prefix) {
			exists[c.key] = *value != nil
		}
	}
	t.store.mu.Unlock()
	_ = t.store.view(func(tx *bolt.Tx) error { // as in Get
		if b := tx.Bucket([]byte(t.name)); b != nil {
			cursor := b.Cursor()
			for key, _ := cursor.Seek([]byte(prefix)); key != nil && bytes.HasPrefix(key, []byte(prefix)); key, _ = cursor.Next() {
				if _, pending := exists[string(key)]; !pending {
					exists[string(key)] = true
				}
			}
		}
		return nil
	})
	maps.DeleteFunc(exists, func(_ string, exists bool) bool { return !exists })
	return slices.Sorted(maps.Keys(exists))
}

// RaiseSequence has the table's sequence be at least n.
func (t Table[T]) RaiseSequence(n uint64) {
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	t.store.sequences[t.name] = max(t.store.sequences[t.name], n)
}

// Sequence returns a number that never falls.
func (t Table[T]) Sequence() uint64 {
	t.store.mu.Lock()
	n := t.store.sequences[t.name]
	t.store.mu.Unlock()
	_ = t.store.view(func(tx *bolt.Tx) error { // as in Get
		if b := tx.Bucket([]byte(t.name)); b != nil {
			n = max(n, b.Sequence())
		}
		return nil
	})
	return n
}
