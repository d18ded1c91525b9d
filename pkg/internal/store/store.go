// Package store keeps what must outlast the daemon and is not in the kernel.
package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A release may add buckets and fields without a new version.
const formatVersion = "1"

var (
	metaBucket    = []byte("meta")
	versionKey    = []byte("version")
	liveBucket    = []byte("tasks")   // by key
	writersBucket = []byte("writers") // ended tasks whose marks remain, by key
)

// A Task is the record of one task.
type Task struct {
	Key          uint32            `json:"key"`
	ID           string            `json:"id"`
	Labels       map[string]string `json:"labels,omitempty"`
	Policy       *policy.Policy    `json:"policy"`
	PolicyDigest string            `json:"policyDigest"`
	Follows      bool              `json:"follows,omitempty"` // the policy of its name in --policy-dir
	DNS          resolvconf.Config `json:"dns"`
	Started      time.Time         `json:"started"`
	Grants       []Grant           `json:"grants,omitempty"`
	Resolvers    []netip.Addr      `json:"resolvers,omitempty"` // that it was given, beside its policy's
	State        client.State      `json:"state,omitempty"`
	Attached     *Attachment       `json:"attached,omitempty"` // nil if Seamwall made its cgroup
	Pod          *Pod              `json:"pod,omitempty"`
	Gateway      client.Gateway    `json:"gateway,omitzero"`
	Warnings     []string          `json:"warnings,omitempty"` // of its credentials

	UID      uint32   `json:"uid,omitempty"`
	Groups   []int    `json:"groups,omitempty"`
	Home     string   `json:"home,omitempty"`
	Writable []string `json:"writable,omitempty"`
	Confined bool     `json:"confined,omitempty"`

	// These hold only within one boot.
	BootID      string `json:"bootId"`
	StartedBoot uint64 `json:"startedBoot"` // nanoseconds on the boot clock
	OwnerPID    int32  `json:"ownerPid"`
	OwnerBirth  string `json:"ownerBirth"` // tells the owner from a later process with its pid
}

// A Pod says which life of a Kubernetes pod a task is.
type Pod struct {
	UID     string `json:"uid"`
	Sandbox string `json:"sandbox"`         // the runtime's ID, which a restart of the whole pod changes
	Claim   string `json:"claim,omitempty"` // the UID of its SandboxClaim
}

// A Grant is a destination or a socket that a live task was allowed beside its policy.
type Grant struct {
	To    string `json:"to"`
	Until uint64 `json:"until,omitempty"` // nanoseconds on the boot clock
}

// Store is the open database.
type Store struct {
	db      *bolt.DB
	lastKey uint64 // that was given out, stored or not; changed only within an Update

	flushing sync.Mutex
	mu       sync.Mutex
	pending  map[cell]*[]byte // what tables have yet to write; nil bytes delete
}

// Open opens the store, which it creates if need be.
func Open(path string) (*Store, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	// A store that is whole is only read, so that it opens on a full disk.
	buckets, whole := [][]byte{metaBucket, liveBucket, writersBucket, journalBucket}, false
	err = db.View(func(tx *bolt.Tx) error {
		whole = !slices.ContainsFunc(buckets, func(name []byte) bool { return tx.Bucket(name) == nil })
		if meta := tx.Bucket(metaBucket); meta != nil && string(meta.Get(versionKey)) != formatVersion {
			return fmt.Errorf("%s has format %s, from a later release; this one reads format %s", path, meta.Get(versionKey), formatVersion)
		}
		return nil
	})
	if err == nil && !whole {
		err = db.Update(func(tx *bolt.Tx) error {
			for _, name := range buckets {
				if _, err := tx.CreateBucketIfNotExists(name); err != nil {
					return err
				}
			}
			return tx.Bucket(metaBucket).Put(versionKey, []byte(formatVersion))
		})
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Store{db: db, pending: map[cell]*[]byte{}}, nil
}

// Close writes what is pending, and closes the store.
func (s *Store) Close() error { return errors.Join(s.Flush(), s.db.Close()) }

// Add stores a live task under the next key that is usable. No key is given twice.
// If only the disk fails, the task still has one, which a later daemon may give again.
func (s *Store) Add(t *Task, usable func(key uint32) bool) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		live := tx.Bucket(liveBucket)
		for t.Key, s.lastKey = 0, max(s.lastKey, live.Sequence()); t.Key == 0 || !usable(t.Key); {
			s.lastKey++
			t.Key = uint32(s.lastKey)
		}
		return errors.Join(live.SetSequence(s.lastKey), put(live, t))
	})
}

// Update rewrites a live task.
func (s *Store) Update(t *Task) error {
	return s.db.Update(func(tx *bolt.Tx) error { return put(tx.Bucket(liveBucket), t) })
}

// End removes a live task. A writer is remembered, without its rules, so that
// its marks can be explained.
func (s *Store) End(t Task, writer bool) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		if err := tx.Bucket(liveBucket).Delete(encodeKey(t.Key)); err != nil || !writer {
			return err
		}
		t.Policy, t.Grants, t.Attached = policy.New(t.Policy.Metadata.Name), nil, nil
		return put(tx.Bucket(writersBucket), &t)
	})
}

// Live returns the tasks that have not ended.
func (s *Store) Live() ([]*Task, error) { return s.tasks(liveBucket) }

// Writers returns the ended tasks that marked files.
func (s *Store) Writers() ([]*Task, error) { return s.tasks(writersBucket) }

func (s *Store) tasks(bucket []byte) (tasks []*Task, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(bucket).ForEach(func(_, value []byte) error {
			tasks = append(tasks, new(Task))
			return json.Unmarshal(value, tasks[len(tasks)-1])
		})
	})
	return tasks, err
}

// Writer returns an ended task that marked files, even one whose end could not be stored.
func (s *Store) Writer(key uint32) (t *Task, found bool) {
	err := s.db.View(func(tx *bolt.Tx) error {
		record := tx.Bucket(writersBucket).Get(encodeKey(key))
		if record == nil {
			record = tx.Bucket(liveBucket).Get(encodeKey(key))
		}
		return json.Unmarshal(record, &t)
	})
	return t, err == nil
}

// ForgetWriters is for writers of which no mark is left.
func (s *Store) ForgetWriters(keys []uint32) error {
	return s.db.Update(func(tx *bolt.Tx) (err error) {
		for _, key := range keys {
			err = errors.Join(err, tx.Bucket(writersBucket).Delete(encodeKey(key)))
		}
		return err
	})
}

func encodeKey(key uint32) []byte { return binary.BigEndian.AppendUint32(nil, key) }

func put(b *bolt.Bucket, t *Task) error {
	value, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return b.Put(encodeKey(t.Key), value)
}
