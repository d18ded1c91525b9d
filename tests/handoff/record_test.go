//go:build guest

package handoff

import (
	"html"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/event"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func ranAs(name string) func(*event.Event) bool {
	return func(e *event.Event) bool { return e.Command != nil && strings.HasSuffix(e.Command.Name, name) }
}

func TestRecordTellsOneStory(t *testing.T) {
	dir := h.Folder(t)
	host(t, dir, repo+"echo >precious").Want(t, 0)
	run := h.Shared.Run(t, dir, "--policy", h.PolicyFile(t, "{record: {arguments: true}}"), "--env", "DB_PASS", "--", "sh", "-c",
		plant("hook")+`cp hook .git/hooks/pre-commit; (rm precious; :); echo 1 | tee tool.sh; /bin/true "$DB_PASS" --token=$((6*7))x '<b>'; curl -s http://203.0.113.20:7/; :`)
	run.Env = append(run.Env, "DB_PASS=open sesame")
	run.Finish(t).Want(t, 0)
	wantRefused(t, dir, commit)
	host(t, dir, "! sh tool.sh").Want(t, 0)

	shell, rm := run.WantMatch(t, "exec ran", ranAs("/sh")), run.WantMatch(t, "exec ran", ranAs("/rm"))
	if rm.Command.Parent != shell.Process.PID || rm.Process.Exe != "/usr/bin/rm" || !slices.Equal(rm.Command.Arguments, []string{"rm", "precious"}) {
		t.Errorf("the shell is %+v, and rm %+v and %+v", shell.Process, rm.Process, rm.Command)
	}
	if got := run.WantMatch(t, "exec ran", ranAs("/true")).Command.Arguments; !slices.Equal(got, []string{"/bin/true", "withheld", "--token=withheld", "<b>"}) {
		t.Errorf("the arguments are %q", got)
	}
	tee := run.WantMatch(t, "exec ran", ranAs("/tee"))
	run.WantMatch(t, "handoff audited", func(e *event.Event) bool { return e.Writer != nil && e.Writer.PID == tee.Process.PID })
	h.Shared.Call(t, "events", "--task", run.ID, "--kind", "exec").Want(t, 0, ": rm precious", "deleted "+dir+"/precious")

	h.Shared.Call(t, "report", "--out", dir+"/page", run.ID).Want(t, 0)
	page, err := os.ReadFile(dir + "/page")
	h.Must(t, err, h.Unless(!strings.Contains(string(page), "‘<b>’") && !strings.Contains(string(page), "sesame"), "the page has markup or a secret of the task's"))
	story := html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(string(page), ""))
	for _, step := range []string{
		`cp hook .git/hooks/pre-commitrun by sh -c.*wrote \S+/.git/hooks/pre-commit, a hooklater, on the host, /usr/bin/git tried to use it \(exec\): refused`,
		`rm preciousrun by sh -c.*deleted \S+/precious`, `tee tool.sh.*wrote \S+/tool.shlater, on the host, /usr/bin/dash`, `curl -s http://203.0.113.20:7/run by.*was refused 203.0.113.20:7`,
	} {
		if !regexp.MustCompile(step).MatchString(story) {
			t.Errorf("no %s in\n%s", step, story)
		}
	}
}

func TestRecordHasNoArgumentsUnlessAsked(t *testing.T) {
	where.OneGuest(t)
	run := task(t, h.Folder(t), "mkdir a; cd a; seq 300 | split -l1; cd ..; "+plant("script")+"./script private")
	if e := run.WantMatch(t, "exec ran", ranAs("./script")); e.Command.Arguments != nil || e.Process.Exe != "/usr/bin/dash" {
		t.Errorf("it ran as %+v and %+v", e.Process, e.Command)
	}
	run.WantMatch(t, "exec wrote", func(e *event.Event) bool { return e.File == nil })
	if events := run.Events(t); len(events) > 200 {
		t.Errorf("300 files made %d events", len(events))
	}
}
