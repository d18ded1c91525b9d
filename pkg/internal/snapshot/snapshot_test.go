package snapshot

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/seamwall/seamwall/pkg/client"
)

// unmarked is a daemon that knows of no task. The tests of the commands have a real one.
type unmarked struct{}

func (unmarked) Marks(_ context.Context, paths []string) ([]client.Mark, error) {
	return make([]client.Mark, len(paths)), nil
}
func (unmarked) RestoreMarks(context.Context, client.Restoration) error { return nil }

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// state describes each file below a folder.
func state(root string) map[string]string {
	files := map[string]string{}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		info, _ := entry.Info()
		target, _ := os.Readlink(path)
		if files[path] = fmt.Sprint(info.Mode(), target); info.Mode().IsRegular() {
			content, _ := os.ReadFile(path)
			files[path] += fmt.Sprintf(" %d %.8q", len(content), content)
		}
		return nil
	})
	return files
}

// change does something at random below a folder, and follows no link.
func change(t *rapid.T, root, outside string) {
	somewhere := func() string {
		path := root
		for _, name := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c\xff\n"}), 1, 3).Draw(t, "path") {
			if info, err := os.Lstat(path); err != nil || !info.IsDir() {
				break
			}
			path = filepath.Join(path, name)
		}
		return path
	}
	path := somewhere()
	info, err := os.Lstat(path)
	isPlain := err != nil || info.IsDir() || info.Mode().IsRegular()
	switch rapid.IntRange(0, 9).Draw(t, "change") { // those that cannot be made fail
	case 0, 1:
		if isPlain {
			_ = os.WriteFile(path, []byte(strings.Repeat(rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "text"), rapid.SampledFrom([]int{1, smallFile + 1}).Draw(t, "size"))), 0o644)
		}
	case 2, 3:
		_ = os.Mkdir(path, 0o755)
	case 4:
		_ = os.RemoveAll(path)
	case 5:
		_, _ = os.RemoveAll(path), os.Symlink(outside, path)
	case 6:
		_ = unix.Rename(path, somewhere())
	case 7:
		_ = os.Link(path, somewhere())
	case 8:
		_ = unix.Mkfifo(path, 0o600)
	case 9:
		if isPlain {
			_ = os.Chmod(path, rapid.SampledFrom([]os.FileMode{0o700, 0o755, 0o750}).Draw(t, "mode"))
		}
	}
}

func TestUndoGivesBackAllThatTheHostHasNotChanged(t *testing.T) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		home, err := os.MkdirTemp(base, "")
		must(t, err)
		root, outside, ctx := home+"/app", home+"/outside", context.Background()
		must(t, os.Mkdir(root, 0o755))
		must(t, os.Mkdir(outside, 0o755))
		must(t, os.WriteFile(outside+"/a", []byte("outside"), 0o644))
		u, untouched := User{Home: home, Daemon: unmarked{}}, state(outside)
		act := func(most int) map[string]string {
			for range rapid.IntRange(0, most).Draw(t, "changes") {
				change(t, root, outside)
			}
			return state(root)
		}
		undo := func(r *Run, isRedo bool) (*Result, map[string]string) {
			result, err := u.Undo(ctx, Query{Run: r}, isRedo)
			must(t, err)
			return result, state(root)
		}

		before := act(30)
		r, _, err := u.Take(ctx, root, []string{root}, false)
		must(t, err)
		must(t, r.Begin("t", false))
		after := act(20)
		_, err = u.End(ctx, r, nil)
		must(t, err)
		for i, want := range []map[string]string{before, after} {
			if result, got := undo(r, i == 1); !maps.Equal(got, want) || len(result.Left) > 0 {
				t.Fatalf("step %d left %v, and gave\n%q, not\n%q", i, result.Left, got, want)
			}
		}

		hosts := act(5)
		_, got := undo(r, false)
		for path, file := range hosts {
			if file != after[path] && got[path] != file && file[0] != 'd' {
				t.Fatalf("the host's %q was %s, and is %s", path, file, got[path])
			}
		}
		if again, same := undo(r, false); !maps.Equal(same, got) || again.Removed+again.Restored > 0 {
			t.Fatalf("a second undo did %+v", again)
		}
		if !maps.Equal(state(outside), untouched) {
			t.Fatal("it followed a link")
		}
	})
}

func TestContentIsKeptOnceAndExpires(t *testing.T) {
	home, ctx := t.TempDir(), context.Background()
	root, u := home+"/app", User{Home: home, Daemon: unmarked{}}
	must(t, os.Mkdir(root, 0o755))
	const size = 1 << 20
	must(t, os.WriteFile(root+"/same", make([]byte, size), 0o644))
	must(t, os.WriteFile(root+"/copy", make([]byte, size), 0o644))
	run := func(task string) {
		must(t, os.WriteFile(root+"/own", []byte(task+strings.Repeat(" ", size)), 0o644))
		r, _, err := u.Take(ctx, root, []string{root}, false)
		must(t, err)
		must(t, r.Begin(task, false))
		_, err = u.End(ctx, r, nil)
		must(t, err)
	}
	for i := range keptRuns + 3 {
		run(fmt.Sprint("t", i))
	}
	if runs := u.Runs(); len(runs) != keptRuns || runs[keptRuns-1].Task != "t3" || u.Size()/size != keptRuns+1 {
		t.Fatalf("%d runs hold %d bytes", len(runs), u.Size())
	}
	for i, r := range u.Runs() {
		must(t, os.Rename(r.folder, fmt.Sprint(filepath.Dir(r.folder), "/", time.Now().Add(-keptFor).UnixNano()-int64(i))))
	}
	if run("last"); len(u.Runs()) != 1 || u.Size()/size != 2 {
		t.Fatalf("after their time, %d runs hold %d bytes", len(u.Runs()), u.Size())
	}
}

func TestDamagedContentIsNotPutBack(t *testing.T) {
	home, ctx := t.TempDir(), context.Background()
	root, u := home+"/app", User{Home: home, Daemon: unmarked{}}
	must(t, os.Mkdir(root, 0o755))
	must(t, os.WriteFile(root+"/a", []byte("the first"), 0o644))
	r, _, err := u.Take(ctx, root, []string{root}, false)
	must(t, err)
	must(t, r.Begin("t", false))
	must(t, os.WriteFile(root+"/a", []byte("the task's"), 0o644))
	_, err = u.End(ctx, r, nil)
	must(t, err)
	for path, file := range state(u.folder()) {
		if strings.HasSuffix(file, `9 "the firs"`) {
			must(t, os.WriteFile(path, []byte("the worst"), 0))
		}
	}
	result, err := u.Undo(ctx, Query{Run: r}, false)
	if files := state(root); err != nil || len(result.Left) != 1 || !strings.Contains(result.Left[0].Why, "damaged") || len(files) != 2 || !strings.Contains(files[root+"/a"], "the task") {
		t.Fatalf("it gave %+v, %v and %q", result, err, files)
	}
}
