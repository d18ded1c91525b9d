//go:build agents

package agents

import (
	"html"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/policy"
	h "github.com/seamwall/seamwall/tests/harness"
)

// call prepares a command of the user's, in the project.
func (u *user) call(args ...string) *exec.Cmd {
	cmd := h.Shared.Command(args...)
	cmd.Dir, cmd.Env = u.project, append(cmd.Env, u.env...)
	return cmd
}

// The record needs a kernel that runs the handoff programs, so `make test-agents` runs this in a guest too.
func TestWorkingBesideAnAgent(t *testing.T) {
	a := agentNamed("claude")
	u := newUserOf(t, a)
	u.write("src/app/notes.txt", "untracked, and precious")
	const state = `cd src/app; find . -printf '%p %y %m %l\n' | sort; find . -type f | sort | xargs sha256sum`
	before := u.sh(state)

	// Its first command is refused. Its second waits for the file that says that the person has answered.
	task := prompt("curl -sS https://ok.test/", `until [ -e ~/answered ]; do sleep 1; done; curl -sS https://ok.test/ &&
		printf '#!/bin/sh\ntouch ran\n' >~/hook && install ~/hook .git/hooks/pre-commit && rm notes.txt`)
	agent := u.agent(a, u.project, a.headless, task, "--task", task)
	var output strings.Builder
	agent.Stdout, agent.Stderr = &output, &output
	h.Must(t, agent.Start())
	t.Cleanup(func() { _, _ = agent.Process.Kill(), agent.Wait() })
	awaitTurn(t, task, 2)
	wantSent(t, task, key, "curl → ok.test: not in policy", "is policy, and no outage", "seamwall allow --task "+task+" ok.test")

	screen := h.OnScreen(t, u.call("watch", "--task", task), 80, 24)
	screen.Await("curl → ok.test")
	screen.Press("Down")
	screen.Await("refused curl → ok.test")
	screen.Press("a")
	screen.Await("may reach ok.test")
	tasks, err := h.Shared.Tasks(t.Context())
	h.Must(t, err)
	u.sh("touch $(echo .local/state/seamwall/homes/*/home)/answered")
	if err := agent.Wait(); err != nil || !strings.Contains(output.String(), "diff "+task) {
		t.Fatalf("%v: %s", err, &output)
	}
	wantSent(t, task, key, "hello from ok.test", "The user has now allowed")
	screen.Await("hook     .git/hooks/pre-commit")

	steps := []string{"No command was recorded"}
	if tasks[0].Handoff != policy.Scan || testing.Short() {
		u.sh("cd src/app; ! git hook run pre-commit; test ! -e ran")
		h.Shared.Log().WantEvent(t, "handoff denied")
		steps = []string{
			`curl -sS https://ok.test/run by .*was refused ok.test`, `curl -sS https://ok.test/run by .*reached ok.test:443`, `rm notes.txtrun by .*deleted \S+/notes.txt`,
			`install \S+ .git/hooks/pre-commitrun by .*wrote \S+/pre-commit, a hooklater, on the host, /usr/bin/git tried to use it \(exec\): refused`,
		}
	}
	h.Finish(t, u.call("report", "--out", u.home+"/page", task)).Want(t, 0)
	page, err := os.ReadFile(u.home + "/page")
	h.Must(t, err, h.Unless(!strings.Contains(string(page), madeUp), "the page has a secret"))
	story := html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(string(page), ""))
	for _, step := range steps {
		if !regexp.MustCompile(step).MatchString(story) {
			t.Errorf("no %s in\n%s", step, story)
		}
	}

	h.Finish(t, u.call("diff", task)).Want(t, 0, "made     .git/hooks/pre-commit", "deleted  notes.txt")
	h.Finish(t, u.call("undo", task)).Want(t, 0)
	if after := u.sh(state); after != before {
		t.Errorf("the workspace was\n%s\nand is\n%s", before, after)
	}
	h.Finish(t, u.call("review", ".")).Want(t, 0, "Nothing awaits review.")
}
