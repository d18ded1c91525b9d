package observe

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

// script runs as root, or as a user with no access to the node.
func (n node) script(t *testing.T, dir string, root bool, text string) h.Result {
	t.Helper()
	cmd := exec.Command("sh", "-ec", text)
	if cmd.Dir, cmd.Env = dir, n.Command().Env; !root {
		cmd.Env = cmd.Env[:1]
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: h.User, Gid: h.User}, Cloneflags: syscall.CLONE_NEWNET}
	}
	return h.Finish(t, cmd)
}

func TestVerifyFindsTamperingAndNotRetention(t *testing.T) {
	n := startNode(t, "log: {maxSize: 256KiB, signEvery: 1s}")
	task := n.Task(t, "")
	for round := range 4 {
		refuse(t, task, 1000+400*round, 400)
		n.wantSum(t, 400*(round+1), "seamwall_flows_total", `"denied"`)
		n.Call(t, "log", "verify").Want(t, 0, "verified")
	}
	task.End()
	h.Eventually(t, func() error {
		result := n.Call(t, "log", "verify").Want(t, 0)
		return h.Unless(!strings.Contains(result.Stdout, "events 1 to") && !strings.Contains(result.Stdout, "next checkpoint") && n.sum(t, "seamwall_log_size_bytes") <= 260<<10, result.String())
	})
	n.Call(t, "events", "--after", "5", "--last", "1").Want(t, 0, "warning: the log now begins at event")
	n.Call(t, "report", task.ID).Want(t, 0, "no longer in the log")
	n.Call(t, "log", "export", "--task", task.ID, "--out", h.Folder(t)+"/b.zip").Want(t, 0, "anything earlier is not in the bundle")

	n.Kill(t)
	const names = `set -- events/*; first=$1; middle=$3; eval 'last=${'$#'}'; `
	n.script(t, n.State, true, names+`printf '{"version":1,"se' >>$last`).Want(t, 0)
	n.Call(t, "log", "verify").Want(t, 0)
	n.Start(t)
	n.Log().WantEvent(t, "lost log-unwritable")
	n.Log().WantEvent(t, "admin crashed")
	n.Stop(t)
	for tamper, want := range map[string]string{
		"sed -i 9s/denied/allowed/ $middle": "has been changed",
		"sed -i 9d $middle":                 "is missing (before line 9",
		"rm $middle":                        "are missing (before line 1",
		"rm $first":                         "missing from the start",
		"sed -i '$d' $last":                 "the tail is cut",
		"rm $last":                          "the tail is cut",
	} {
		n.script(t, n.State, true, "seamwall log verify; cp -a events kept; "+names+tamper).Want(t, 0)
		n.Call(t, "log", "verify").Want(t, 1, want, "not verified")
		n.Call(t, "log", "verify", "-o", "json").Want(t, 1, `"ok":false`, want)
		n.script(t, n.State, true, "rm -r events; mv kept events").Want(t, 0)
	}
}

func TestAnAuditorChecksABundleOffline(t *testing.T) {
	n, dir := startNode(t, ""), h.Folder(t)
	n.Call(t, "pause", "--only", "handoff", "--for", "1h", "--reason", "before the task").Want(t, 0)
	task, other := n.Task(t, "{egress: {allow: first.test}}"), n.Task(t, "{egress: {allow: private.test}}")
	refuse(t, task, 1000, 3)
	refuse(t, other, 2000, 3)
	task.SetPolicy(t, "{egress: {allow: ['"+echoRule+"']}}")
	h.Must(t, echo(task, 777))
	task.End()
	n.script(t, dir, true, "seamwall log key >node.pem; seamwall log export --task "+task.ID+" --out bundle.zip").Want(t, 0, "2 policy revisions")
	n.Kill(t)
	n.script(t, dir, true, "seamwall log export --since 1h >period.zip").Want(t, 0, "3 policy revisions")
	n.Call(t, "log", "export", "--task", "nobody").Want(t, 1, "no event of a task")
	n.script(t, dir, true, "ln -s /dev/null link; seamwall log export --out link").Want(t, 2, "not a regular file")

	n.script(t, dir, false, "seamwall log verify --key node.pem period.zip").Want(t, 0, "verified")
	n.script(t, dir, false, "seamwall log verify bundle.zip").Want(t, 0, "verified", "the key is the bundle's own")
	result := n.script(t, dir, false, "unzip -qd b bundle.zip; seamwall log verify --key node.pem b; cat b/*.jsonl b/policies/*").Want(t, 0, `"sent":777`, "first.test", "before the task")
	if strings.Contains(result.Stdout, `"`+other.ID+`"`) || strings.Contains(result.Stdout, "private.test") {
		t.Errorf("another task's events are in %s", result)
	}
	readme, err := os.ReadFile(filepath.Join(dir, "b", "README.txt"))
	h.Must(t, err)
	byHand := "(cd b; " + strings.ReplaceAll(strings.Join(regexp.MustCompile(`(?m)^  (openssl|jq) .*`).FindAllString(string(readme), -1), "\n"), "node.pem", "../node.pem") + ")"
	n.script(t, dir, false, byHand).Want(t, 0, "Signature Verified Successfully", "events.jsonl: OK")
	n.script(t, dir, false, "sed -i /:1001,/d b/events.jsonl; seamwall log verify --key node.pem b").Want(t, 1, "events.jsonl has been changed")
	n.script(t, dir, false, byHand).Want(t, 1, "events.jsonl: FAILED")
	n.script(t, dir, false, "head -c 1000 bundle.zip >cut.zip; seamwall log verify cut.zip").Want(t, 3, "not a whole bundle")
	n.script(t, dir, false, "openssl genpkey -algorithm ed25519 | openssl pkey -pubout | seamwall log verify --key - bundle.zip").Want(t, 1, "not a trusted key")
}

func TestALogFromBeforeCheckpointsIsTakenUp(t *testing.T) {
	n := newNode(t, "")
	const line = `{"version":1,"seq":7,"prev":"sha256:00","time":"2026-01-02T03:04:05.678Z","node":"old","kind":"task","reason":"started","count":1,"task":{"id":"old","policy":"p","policyDigest":"sha256:11","labels":{}}}`
	h.Must(t, os.MkdirAll(n.State+"/events", 0o700), os.WriteFile(fmt.Sprintf("%s/events/%020d.jsonl", n.State, 7), []byte(line+"\n"), 0o600))
	n.Call(t, "log", "verify").Want(t, 0, "events 7 to 7", "will sign the last 1 event")
	n.Start(t)
	n.Call(t, "log", "export", "--task", "old", "--out", h.Folder(t)+"/b.zip").Want(t, 0, "did not have 1 policy revision")
	// The gap says that this log has come without its store.
	n.Call(t, "log", "verify").Want(t, 0, "events 7 to 9", "1 gap", "signed by")
}
