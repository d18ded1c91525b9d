// Package releases opens what earlier releases have stored. Nothing in testdata may ever change.
package releases

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

func eachRelease(t *testing.T, test func(t *testing.T, dir string)) {
	dirs, err := filepath.Glob("testdata/*")
	h.Must(t, err, h.Unless(len(dirs) > 0, "there is no release"))
	for _, dir := range dirs {
		whole, err := filepath.Abs(dir)
		h.Must(t, err)
		t.Run(filepath.Base(dir), func(t *testing.T) { test(t, whole) })
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	h.Must(t, err)
	return string(content)
}

// digests has a line for each policy in a folder.
func digests(t *testing.T, dir string) (lines string) {
	files, _ := filepath.Glob(dir + "/*.yaml")
	for _, file := range files {
		policies, _, err := policy.Parse(file, []byte(read(t, file)))
		h.Must(t, err)
		for _, p := range policies {
			lines += p.Digest() + " " + p.Metadata.Name + "\n"
		}
	}
	return lines
}

func TestPoliciesMeanWhatTheyDid(t *testing.T) {
	eachRelease(t, func(t *testing.T, dir string) {
		if got, want := digests(t, dir+"/policies"), read(t, dir+"/digests"); got != want || got == "" {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	})
}

func TestTheStoreAndTheLogGoOn(t *testing.T) {
	eachRelease(t, func(t *testing.T, dir string) {
		daemon := h.NewDaemon(t, "--node", "fixture", "--policy-dir", dir+"/policies")
		h.Finish(t, exec.Command("sh", "-ec", `cp -r "$0/state" "$1"; cd "$1"; gunzip store.db.gz; chmod -R go= .`, dir, daemon.State)).Want(t, 0)
		daemon.Call(t, "log", "verify", dir+"/bundle.zip").Want(t, 0, "verified")
		before := daemon.Call(t, "events", "-o", "json").Want(t, 0).Stdout
		h.Must(t, h.Unless(before == read(t, dir+"/state/events/00000000000000000001.jsonl"), "the log reads as "+before))
		for line := range strings.Lines(before) {
			var e event.Event
			h.Must(t, json.Unmarshal([]byte(line), &e))
			if again, _ := json.Marshal(e); string(again)+"\n" != line {
				t.Errorf("%sbecomes %s", line, again)
			}
		}

		daemon.Start(t)
		live := daemon.Log()
		live.ID = "live"
		ended := live.WantEvent(t, "task ended")
		h.Must(t, h.Unless(ended.Task.Labels["team"] == "web" && ended.Task.Policy == "full", "the live task was not read whole"))
		daemon.Run(t, "", "--allow", "ok.test", "--", "probe", "try", "https://ok.test").Finish(t).Want(t, 0, "reached https")
		daemon.Call(t, "log", "verify").Want(t, 0, "verified")
		daemon.Call(t, "report", "ended").Want(t, 0, "ok.test:443", "other.test", "/v1/a")
		daemon.Call(t, "log", "export", "--task", "ended", "--out", daemon.State+".zip").Want(t, 0)
		daemon.Call(t, "policy", "learn", daemon.State+".zip").Want(t, 1, "- ok.test")
	})
}
