// Package store keeps tables and a journal in one file. A change is seen at once
// and written by one goroutine, so only those who ask to ever wait for the disk.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"
)

// A release may add buckets and fields without a new version.
const formatVersion = "1"

var (
	metaBucket = []byte("meta")
	versionKey = []byte("version")
	// required are the buckets that every release expects.
	required = [][]byte{metaBucket, journalBucket, []byte("tasks"), []byte("writers")}
)

// Store is the open database. It is safe for concurrent use.
type Store struct {
	// IsNew says that the file was absent or empty.
	IsNew bool

	db      *bolt.DB
	file    *os.File                     // that db has open
	size    int64                        // of that, after the last commit
	damage  atomic.Pointer[DamagedError] // once it is set, the file is left alone
	wake    chan struct{}                // has the writer write now
	closing chan struct{}
	stopped chan struct{}

	mu        sync.Mutex
	pending   map[cell]*[]byte // what tables have yet to write; nil bytes delete
	waiting   int              // bytes in pending
	sequences map[string]uint64
	next      *commit   // that will take what is pending
	began     time.Time // of the commit under way, if there is one
	fault     error     // of the last commit
}

// A DamagedError means that the file is not a whole store. It is not written again.
type DamagedError struct {
	Path  string
	Cause any
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("%s is damaged (%.120v). Tasks are still enforced. To go on, stop the daemon, move the file aside and start the daemon again. "+
		"It takes the running tasks over from the kernel; approvals, baselines and stored marks stay behind in the file", e.Path, e.Cause)
}

// guarded turns what bbolt does with a damaged page, which is to panic or to read past the file's end, into an error.
func guarded(path string, use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			if _, isFault := cause.(runtime.Error); isFault {
				cause = "a page is missing or malformed"
			}
			err = &DamagedError{path, cause}
		}
	}()
	return use()
}

// Open opens the store, which it creates if need be.
func Open(path string) (*Store, error) {
	s := &Store{
		wake: make(chan struct{}, 1), closing: make(chan struct{}), stopped: make(chan struct{}),
		pending: map[cell]*[]byte{}, sequences: map[string]uint64{}, next: newCommit(),
	}
	var file *os.File
	err := guarded(path, func() (err error) {
		s.db, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, OpenFile: func(name string, flag int, mode fs.FileMode) (f *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		}})
		if errors.As(err, new(unix.Errno)) || errors.Is(err, bolterrors.ErrTimeout) {
			return fmt.Errorf("open %s: %w", path, err)
		} else if err != nil {
			return &DamagedError{path, err}
		}
		s.file = file
		return s.prepare()
	})
	switch {
	case err == nil:
		go s.write()
		return s, nil
	case s.db != nil:
		_ = s.db.Close() // nothing has been written
	case file != nil: // after a panic its mapping stays, and would keep the lock
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
		_ = file.Close()
	}
	return nil, err
}

// prepare only reads a store that has its buckets, so that it opens on a full disk.
func (s *Store) prepare() error {
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	whole := false
	s.size = info.Size()
	err = s.db.View(func(tx *bolt.Tx) error {
		if tx.Size() > info.Size() {
			return &DamagedError{s.db.Path(), "it is cut short"}
		}
		if meta := tx.Bucket(metaBucket); meta != nil && string(meta.Get(versionKey)) != formatVersion {
			return fmt.Errorf("%s has format %q, from a later release; this one reads format %s", s.db.Path(), meta.Get(versionKey), formatVersion)
		}
		s.IsNew = tx.Bucket(metaBucket) == nil
		whole = !slices.ContainsFunc(required, func(name []byte) bool { return tx.Bucket(name) == nil })
		return tx.ForEach(func(_ []byte, b *bolt.Bucket) error { return walk(b) })
	})
	if err != nil || whole {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		for _, name := range required {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		return tx.Bucket(metaBucket).Put(versionKey, []byte(formatVersion))
	})
}

// walk visits every page, so that damage shows now. bbolt's own check cannot be recovered from.
func walk(b *bolt.Bucket) error {
	return b.ForEachBucket(func(name []byte) error { return walk(b.Bucket(name)) })
}

func (s *Store) view(read func(*bolt.Tx) error) error {
	return s.use(func() error { return s.db.View(read) })
}

// use gives up on the file at the first sign of damage, as bbolt may then have kept its locks.
func (s *Store) use(transact func() error) error {
	if err := s.Damage(); err != nil {
		return err
	}
	err := guarded(s.db.Path(), transact)
	if damage, is := errors.AsType[*DamagedError](err); is {
		s.damage.CompareAndSwap(nil, damage)
	}
	return err
}

// Damage returns a DamagedError if what is read cannot be relied on, and otherwise nil.
func (s *Store) Damage() error {
	if damage := s.damage.Load(); damage != nil {
		return damage
	}
	return nil
}

// checkFile notices that something else has removed, replaced or cut the file. Only the writer calls it.
func (s *Store) checkFile() error {
	open, err := s.file.Stat()
	if err != nil {
		return err
	}
	if named, err := os.Stat(s.db.Path()); errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(open, named) {
		return &DamagedError{s.db.Path(), "it has been removed or replaced"}
	} else if open.Size() < s.size {
		return &DamagedError{s.db.Path(), "it is cut short"}
	}
	s.size = open.Size()
	return nil
}

// Close writes what is pending, and closes the store.
func (s *Store) Close() error {
	close(s.closing)
	if err := s.Damage(); err != nil {
		return errors.Join(err, unix.Flock(int(s.file.Fd()), unix.LOCK_UN))
	}
	select {
	case <-s.stopped:
		if err := s.Damage(); err != nil {
			return err
		}
		return errors.Join(s.Fault(), s.db.Close())
	case <-time.After(Patience):
		return s.stalled()
	}
}
