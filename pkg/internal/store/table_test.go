package store

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"
)

func TestTablesAndTheJournalOutlastTheStore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	open := func() (*Store, Table[int]) {
		s, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		return s, NewTable[int](s, "numbers")
	}
	check := func(table Table[int]) {
		t.Helper()
		_, hasDeleted := table.Get("/a/1")
		if n, _ := table.Get("/a/\xff"); n != 3 || hasDeleted || fmt.Sprintf("%q", table.Keys("/a/")) != `["/a/2" "/a/\xff"]` {
			t.Errorf("got %d, %v and %q", n, hasDeleted, table.Keys(""))
		}
	}
	s, table := open()
	table.Put("/a/1", 1)
	table.Put("/a/2", 2)
	table.Put("/ab", 0)
	complete := time.Unix(1, 2)
	for _, writes := range []map[string]*JournalWrite{
		{"x": {Records: []byte("old")}, "y": {Records: []byte("a")}},
		{"x": {Replace: true}, "y": {Records: []byte("b")}},
	} {
		if err := s.WriteJournal(writes, complete); err != nil || s.Sync(Patience) != nil {
			t.Fatal(err)
		}
	}
	table.Delete("/a/1")
	table.Put("/a/\xff", 3)
	check(table)
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}

	s, table = open()
	defer s.Close()
	check(table)
	var records []byte
	systems, stored, err := s.Journaled()
	if err == nil {
		err = s.ReadJournal("y", func(batch []byte) { records = append(records, batch...) })
	}
	if err != nil || fmt.Sprint(systems) != "[y]" || !stored.Equal(complete) || string(records) != "ab" {
		t.Errorf("got %v, %v, %q, %v", systems, stored, records, err)
	}
}
