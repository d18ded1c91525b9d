package content

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

type awaited map[kernel.Likeness]kernel.Mark

func (a awaited) Await(l kernel.Likeness, like kernel.Mark, _ bool, _ int64) error {
	a[l] = like
	return nil
}
func (a awaited) StopAwaiting(l kernel.Likeness) error { delete(a, l); return nil }
func (awaited) BeVigilant(bool) error                  { return nil }
func (a awaited) AwaitOnly(kept []kernel.Likeness) error {
	maps.DeleteFunc(a, func(l kernel.Likeness, _ kernel.Mark) bool { return !slices.Contains(kept, l) })
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, k awaited) (*Known, *store.Store) {
	t.Helper()
	s, err := store.Open(dir + "/store.db")
	must(t, err)
	c, err := Open(s, k, func(string) (uint32, bool) { return 7, false })
	must(t, err)
	return c, s
}

func add(t *testing.T, c *Known, key string, p Piece) bool {
	t.Helper()
	crowded, err := c.Add(key, p)
	must(t, err)
	return crowded
}

func TestTheKernelAwaitsWhatIsKnownAndNoMore(t *testing.T) {
	dir, k, now := t.TempDir(), awaited{}, time.Now().Unix()
	c, s := open(t, dir, k)
	add(t, c, "strict", Piece{Task: 1, Refused: kernel.UseExec, Size: 10, Written: now})
	add(t, c, "lenient", Piece{Task: 2, Size: 10, Written: now})
	add(t, c, "entry", Piece{Task: 2, Config: "/a/config", Written: now})
	add(t, c, "old", Piece{Task: 1, Size: 20, Written: time.Now().Add(-KeptFor - time.Hour).Unix()})
	must(t, s.Close())

	k[kernel.Likeness{Size: 30}] = kernel.Mark{} // of which the store never heard
	c, s = open(t, dir, k)
	defer s.Close()
	must(t, c.Forget("lenient"))
	if _, config := k[kernel.Likeness{Kind: 7}]; len(k) != 2 || !config || k[kernel.Likeness{Size: 10}].Refused != kernel.UseExec {
		t.Errorf("the kernel awaits %v", k)
	}
	if must(t, c.Forget("strict", "entry")); len(k) != 0 {
		t.Errorf("the kernel still awaits %v", k)
	}
}

func TestAFloodCrowdsOutOnlyItsOwnTask(t *testing.T) {
	c, s := open(t, t.TempDir(), awaited{})
	defer s.Close()
	add(t, c, "quiet", Piece{Task: 1, Size: 1})
	crowded := false
	for i := range MaxOnNode {
		crowded = add(t, c, fmt.Sprint(i), Piece{Task: 2, Size: 2, Written: int64(i + 1)}) || crowded
	}
	if _, kept := c.Get("quiet"); !kept || !crowded || len(c.pieces) > MaxOnNode {
		t.Errorf("kept is %t and crowded is %t, with %d pieces", kept, crowded, len(c.pieces))
	}
}

func TestAnEditIsKnownByMostOfItsLines(t *testing.T) {
	c, s := open(t, t.TempDir(), awaited{})
	defer s.Close()
	edit := Piece{Task: 1, Path: "/a/check.sh"}
	key := edit.AsEdit([]byte("host\none\ntwo\nfi\n"), []byte("host\n"))
	add(t, c, key, edit)
	for text, want := range map[string]bool{"new\r\n  one\r\ntwo\r\n": true, "host\nfi\n": false, "": false} {
		if got := c.EditsIn("/b/check.sh", []byte(text)); len(got) > 0 != want {
			t.Errorf("%q: got %q", text, got)
		}
	}
	if got := c.EditsIn("/a/check.sh.old", []byte("one\ntwo\nfi\n")); got != nil {
		t.Errorf("a file of another name has %q", got)
	}
}
