package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/seamwall/seamwall/pkg/policy"
)

func TestKeysAreNeverReused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	for _, want := range []uint32{1, 3, 5} {
		s, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		task := &Task{ID: "t", Policy: policy.New("p")}
		if err := s.Add(task, func(key uint32) bool { return key%2 == 1 }); err != nil || task.Key != want {
			t.Errorf("got key %d, %v", task.Key, err)
		}
		if err := s.End(*task, want == 1); err != nil {
			t.Error(err)
		}
		live, _ := s.Live()
		_, first := s.Writer(1)
		if _, later := s.Writer(3); len(live) != 0 || !first || later {
			t.Errorf("live %v, writers %v and %v", live, first, later)
		}
		_ = s.Close()
	}
}

func TestLaterFormatIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	s, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	_ = s.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put([]byte("version"), []byte("99")) })
	_ = s.Close()
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "later release") {
		t.Errorf("got %v", err)
	}
}

func TestEarlierReleasesTasksAreReadWhole(t *testing.T) {
	files, _ := filepath.Glob("../../../tests/releases/testdata/*/state/store.db.gz")
	records := 0
	for _, file := range files {
		path := filepath.Join(t.TempDir(), "store.db")
		content, err := exec.Command("gunzip", "-c", file).Output()
		if err := errors.Join(err, os.WriteFile(path, content, 0o600)); err != nil {
			t.Fatal(err)
		}
		s, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, bucket := range [][]byte{liveBucket, writersBucket} {
			tasks, err := s.tasks(bucket)
			err = errors.Join(err, s.db.View(func(tx *bolt.Tx) error {
				for _, task := range tasks {
					records++
					if again, _ := json.Marshal(task); !bytes.Equal(again, tx.Bucket(bucket).Get(encodeKey(task.Key))) {
						t.Errorf("%s: %s is read as %s", file, tx.Bucket(bucket).Get(encodeKey(task.Key)), again)
					}
				}
				return nil
			}))
			if err != nil {
				t.Error(err)
			}
		}
		_ = s.Close()
	}
	if records < 2 {
		t.Errorf("only %d records were found", records)
	}
}
