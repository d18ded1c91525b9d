package store

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// The journal has a bucket for each file system, which holds batches of records in order.
var (
	journalBucket = []byte("journal")
	journaledKey  = []byte("journaled")
)

const maxBatch = 1 << 20

// A JournalWrite changes the records of one file system.
type JournalWrite struct {
	Replace bool // drop those that it has
	Records []byte
}

type journalChange struct {
	writes   map[string]JournalWrite
	complete time.Time
}

// WriteJournal changes the journal, which is then complete up to the given time.
// The size of a record must divide 1 MiB. After an error the change may or may not
// come to be written, so make it again, with what has been added since.
func (s *Store) WriteJournal(writes map[string]*JournalWrite, complete time.Time) error {
	return s.await(Patience, func(c *commit) {
		c.journal = &journalChange{map[string]JournalWrite{}, complete}
		for system, write := range writes {
			c.journal.writes[system] = JournalWrite{write.Replace, slices.Clone(write.Records)}
		}
	})
}

func (c *journalChange) write(tx *bolt.Tx) error {
	if c == nil {
		return nil
	}
	journal := tx.Bucket(journalBucket)
	for system, write := range c.writes {
		if write.Replace {
			if err := journal.DeleteBucket([]byte(system)); err != nil && !errors.Is(err, bolterrors.ErrBucketNotFound) {
				return err
			}
		}
		for batch := range slices.Chunk(write.Records, maxBatch) {
			b, err := journal.CreateBucketIfNotExists([]byte(system))
			if err != nil {
				return err
			}
			next, err := b.NextSequence()
			if err := errors.Join(err, b.Put(binary.BigEndian.AppendUint64(nil, next), batch)); err != nil {
				return err
			}
		}
	}
	return tx.Bucket(metaBucket).Put(journaledKey, c.complete.UTC().AppendFormat(nil, time.RFC3339Nano))
}

// ReadJournal visits a file system's batches in order. They last only for the call.
func (s *Store) ReadJournal(system string, visit func(records []byte)) error {
	return s.view(func(tx *bolt.Tx) error {
		b := tx.Bucket(journalBucket).Bucket([]byte(system))
		if b == nil {
			return nil
		}
		return b.ForEach(func(_, records []byte) error {
			visit(records)
			return nil
		})
	})
}

// Journaled returns the file systems that have records, and up to when the
// journal is complete. That is the zero time if it has never been written.
func (s *Store) Journaled() (systems []string, complete time.Time, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		complete, _ = time.Parse(time.RFC3339Nano, string(tx.Bucket(metaBucket).Get(journaledKey)))
		return tx.Bucket(journalBucket).ForEachBucket(func(system []byte) error {
			systems = append(systems, string(system))
			return nil
		})
	})
	return systems, complete, err
}
