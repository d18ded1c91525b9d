package objects

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

func run(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", `commit() { git add -A; git -c user.name=a -c user.email=a@b.test commit -qm a; }; `+script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func stored(dir string) []string {
	files, _ := filepath.Glob(dir + "/.git/objects/*/*")
	return files
}

// findAfter returns the paths of what could run among the objects that a script adds.
func findAfter(t *testing.T, script string) (paths []string, err error) {
	t.Helper()
	dir := t.TempDir()
	run(t, dir, "git init -q --template=; mkdir sub; echo 1 >sub/hosts; chmod +x sub/hosts; echo 2 >sub/text; echo 3 >.envrc; commit")
	before := stored(dir)
	q := Query{Folder: dir + "/.git", Tips: Tips(t.Context(), dir+"/.git"), Named: map[kernel.Pattern]bool{".envrc": true}}
	run(t, dir, script)
	for _, file := range stored(dir) {
		folder, name := filepath.Base(filepath.Dir(file)), filepath.Base(file)
		if pack, isPack := strings.CutSuffix(name, ".pack"); isPack {
			q.Packs = append(q.Packs, pack)
		} else if len(folder) == 2 && !slices.Contains(before, file) {
			q.Loose = append(q.Loose, folder+name)
		}
	}
	err = find(q, func(b Blob) error {
		paths = append(paths, b.Path)
		return nil
	})
	slices.Sort(paths)
	return paths, err
}

func TestOnlyWhatATaskMadeRunnableIsFound(t *testing.T) {
	const tool = "echo 4 >sub/tool; chmod +x sub/tool; "
	for script, want := range map[string]string{
		"echo 4 >sub/data; commit":                 "",
		"ln -s /etc link; commit":                  "link",
		"git gc -q":                                "",
		tool + "commit":                            "sub/tool",
		tool + "git add -A":                        "sub/tool",
		tool + "commit; git gc -q":                 "sub/tool",
		"echo 5 >.envrc; commit":                   ".envrc",
		"chmod +x sub/text; commit":                "sub/text",
		"mv sub/text sub/.envrc; commit":           "sub/.envrc",
		tool + "commit; git reset -q --hard HEAD~": "sub/tool",
		"echo 6 >sub/hosts; git -c user.name=a -c user.email=a@b.test stash -q": "sub/hosts",
	} {
		if got, err := findAfter(t, script); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %q and %v, want %q", script, got, err, want)
		}
	}
}

func TestOneBadObjectHidesNoOther(t *testing.T) {
	for _, spoil := range []string{"echo junk >$object", "mkfifo $object", "ln -s /dev/zero $object", ":"} {
		got, err := findAfter(t, `echo 4 >a; echo 5 >b; chmod +x a b; commit
			object=.git/objects/$(git hash-object a | sed 's,..,&/,'); rm -f $object; `+spoil)
		if err == nil || !slices.Equal(got, []string{"b"}) {
			t.Errorf("%s: got %q and %v", spoil, got, err)
		}
	}
}
