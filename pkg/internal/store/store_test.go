package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
)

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

func TestDamageIsAnErrorThatNamesTheFileAndLeavesIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	s, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	for i := range 500 {
		NewTable[string](s, "words").Put(fmt.Sprint(i), strings.Repeat("word", 50))
	}
	whole, err := []byte(nil), s.Close()
	if whole, _ = os.ReadFile(path); err != nil {
		t.Fatal(err)
	}
	page, random := os.Getpagesize(), rand.New(rand.NewPCG(1, 1))
	// Each must be refused, or else be in a page that is not used.
	harms := map[string][]byte{"cut short": whole[:2*page], "zeroed": slices.Concat(whole[:2*page], make([]byte, len(whole)-2*page)), "text": []byte("not a store")}
	for at := 2 * page; at < len(whole); at += page {
		harmed := slices.Clone(whole)
		for i := range page {
			harmed[at+i] = byte(random.Uint32())
		}
		harms[fmt.Sprint("page at ", at)] = harmed
	}
	refused := 0
	for name, harmed := range harms {
		path := filepath.Join(t.TempDir(), "store.db")
		if err := os.WriteFile(path, harmed, 0o600); err != nil {
			t.Fatal(err)
		}
		s, err := Open(path)
		if err == nil {
			if keys := NewTable[string](s, "words").Keys(""); len(keys) != 500 || !strings.HasPrefix(name, "page") {
				t.Errorf("%s: it opened, with %d keys", name, len(keys))
			}
			_ = s.Close()
			continue
		}
		refused++
		if left, _ := os.ReadFile(path); !errors.As(err, new(*DamagedError)) || !strings.Contains(err.Error(), path) || !bytes.Equal(left, harmed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if refused < 20 {
		t.Errorf("only %d were refused", refused)
	}
}

func TestNothingWaitsForAStalledDisk(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	s, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	table := NewTable[int](s, "numbers")
	stall, err := s.db.Begin(true) // the writer waits for it as it would for a disk
	if err != nil {
		t.Fatal(err)
	}
	table.Put("a", 1)
	if err := s.Sync(50 * time.Millisecond); err == nil {
		t.Error("a change was said to be stored")
	}
	table.Put("b", 2)
	if n, _ := table.Get("b"); n != 2 || len(table.Keys("")) != 2 {
		t.Errorf("got %d and %q", n, table.Keys(""))
	}
	if err := errors.Join(stall.Rollback(), s.Close()); err != nil {
		t.Fatal(err)
	}
	if s, err = Open(path); err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if keys := NewTable[int](s, "numbers").Keys(""); len(keys) != 2 {
		t.Errorf("only %q were stored", keys)
	}
}
