package commands

import (
	"os"
	"strings"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

func TestAllowAnswersAQuestionAndSavesItForTheProject(t *testing.T) {
	r := newResident(t, "mkdir other")
	const fetch = "curl -sS https://ok.test/"
	run := r.prepare("app", "echo ready; seamwall allow ok.test; "+fetch, "--ask")
	var stderr strings.Builder
	run.Stderr = &stderr
	output := begin(t, run)
	h.Eventually(t, func() error {
		return h.Unless(strings.Contains(r.call("asks").Stdout, "ok.test  curl"), "curl has not asked")
	})
	r.call("allow", "other.test").Want(t, 2, "no task has an open question about other.test")
	r.call("allow", "--save", "--for", "1m", "ok.test").Want(t, 2, "does not go with")
	file := r.call("allow", "--save", "ok.test").Want(t, 0, "so may later runs in "+r.home+"/app").Stdout
	line, _ := output.ReadString('\n')
	_ = run.Wait()
	h.Result{Stdout: line, Stderr: stderr.String(), Status: run.ProcessState.ExitCode()}.Want(t, 0, "hello from ok.test", "asked: curl → ok.test (")
	if e := run.WantEvent(t, "task started"); e.Command.Name != "sh" || e.Command.Folder != r.home+"/app" {
		t.Errorf("it started as %+v", e.Command)
	}

	r.run("app", fetch).Want(t, 0, "hello")
	r.run("other", fetch).Want(t, 6)
	r.run("app", fetch, "--policy", h.PolicyFile(t, "{egress: {deny: [ok.test]}}")).Want(t, 6, "denied by policy")
	_, file, _ = strings.Cut(strings.TrimSuffix(file, ")\n"), "(it is in ")
	r.run("app", "cat "+file, "--rw", r.home+"/.local").Want(t, 1)
	h.Must(t, os.WriteFile(file, []byte("\ufeffother.test # mine\r\n\r\n"), 0))
	r.run("app", "curl -sS https://other.test/; "+fetch).Want(t, 6, "hello from other.test")
}
