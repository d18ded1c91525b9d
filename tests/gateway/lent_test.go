package gateway

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	h "github.com/seamwall/seamwall/tests/harness"
)

func lentSpec(u *h.Upstream, fields string) string {
	return fmt.Sprintf(`{credentials: {name: model, upstream: %s, header: x-api-key, env: {token: API_KEY}, allow: ["* /v1/*"], %s}}`, u.Host, fields)
}

// everywhere looks for the secret in a task's variables, processes and folders.
const everywhere = `{ env; cat /proc/*/environ /proc/*/cmdline; grep -rh -D skip . "$HOME" . /run /tmp; } 2>/dev/null | tr -d '\0' | grep -ao 'hunter[2]' || echo found nothing`

func TestAMemberLendsASecretOfTheirOwn(t *testing.T) {
	const group = 4242
	u, daemon := h.NewUpstream(t), h.NewDaemon(t, "--group", fmt.Sprint(group)).Start(t)
	home, project := h.Folder(t), h.Folder(t)
	shell(t, home, "echo export MINE="+h.Secret+" | tee .bashrc "+project+"/.env.local").Want(t, 0)
	run := func(spec string, args ...string) h.Result {
		policy := h.PolicyFile(t, spec)
		h.Must(t, os.Chown(policy, h.User, h.User))
		r := daemon.Run(t, project, append([]string{"--policy", policy, "--ro", home}, args...)...)
		r.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: h.User, Gid: h.User, Groups: []uint32{group}}}
		r.Env = append(r.Env, "HOME="+home, "MINE="+h.Secret, "COPY=https://me:"+h.Secret+"@a.test")
		return r.Finish(t)
	}
	spec, get := lentSpec(u, ""), "curl -s https://"+u.Host+"/v1/a -H "
	run(spec, "--", "true").Want(t, 125, "--secret model=VARIABLE")
	run(spec, "--secret", "model=UNSET", "--", "true").Want(t, 125, "UNSET is not set")
	run(spec, "--secret", "other=MINE", "--", "true").Want(t, 125, "no credential takes", "model")
	run(spec, "--secret", "model=MINE", "--", "echo", h.Secret).Want(t, 125, "single quotes")
	misplaced := run(spec, "--secret", "model="+h.Secret, "--", "true").Want(t, 125, "with no $")

	// The daemon reads no file for a member that the member cannot.
	rootsOnly := h.Folder(t) + "/ca.pem"
	certificate, err := os.ReadFile(h.Bed.Web.CertFile)
	h.Must(t, err, os.WriteFile(rootsOnly, certificate, 0o640), syscall.Mkfifo(rootsOnly+".pipe", 0o666))
	run(lentSpec(u, "ca: "+rootsOnly), "--secret", "model=MINE", "--", "true").Want(t, 125, "permission denied")
	run(lentSpec(u, "ca: "+rootsOnly+".pipe"), "--secret", "model=MINE", "--", "true").Want(t, 125, "not a regular file")
	wantNothingAt(t, u)

	result := run(lentSpec(u, "ca: "+h.Bed.Web.CertFile), "--secret", "model=MINE", "--env", "MINE", "--", "sh", "-c",
		get+`"x-api-key: $API_KEY"; `+get+`"x-api-key: theirs"; `+get+`"x-api-key: $API_KEY" -u them:theirs; `+everywhere)
	if result.Want(t, 0, "authorised true", "found nothing", ".env.local holds a secret"); strings.Count(result.Stdout, "only this task's own token") != 2 || len(u.Heads()) != 1 {
		t.Error("another key was not refused:", result)
	}
	wantNoSecretIn(t, misplaced.String(), daemon.Call(t, "events", "-o", "json").Stdout)
}

func TestALentSecretOutlastsTheDaemonAndStaysWithItsUpstream(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		u, other := h.NewUpstream(t), h.NewUpstream(t)
		v := newVisitor(t, lentSpec(u, ""), "--secret", "model="+u.SecretFile)
		h.Must(t, os.Remove(u.SecretFile))
		h.Shared.Kill(t)
		h.Shared.Start(t)
		wantIn(t, v.ask(t, u.Host, request("GET /v1/a", "X-Api-Key: $KEY")), "authorised true")
		wantNoSecretIn(t, h.Shared.Call(t, "tasks", "-o", "json").Stdout, h.Shared.Call(t, "inspect", "-o", "json", v.ID).Stdout)

		v.SetPolicy(t, lentSpec(other, ""))
		wantIn(t, v.ask(t, other.Host, request("GET /v1/a", "X-Api-Key: $KEY")), "403 ", "no-secret")
		wantNothingAt(t, other)
	})
}

func TestARuleForItsNameOpensReadsWithNoKey(t *testing.T) {
	u := h.NewUpstream(t)
	v := newVisitor(t, specOf(u, `egress: {allow: "*.ok.test"}`, "* /v1/*"))
	wantIn(t, v.ask(t, u.Host, request("GET /public")), "403 ")
	v.SetPolicy(t, specOf(u, "egress: {allow: "+u.Host+"}", "* /v1/*"))
	for _, refused := range []string{request("POST /public"), request("POST /public/git-upload-pack"), request("GET /public", "Private-Token: theirs"), request("GET /public?access_token=theirs")} {
		wantIn(t, v.ask(t, u.Host, refused), "403 ")
	}
	wantNothingAt(t, u)
	wantIn(t, v.ask(t, u.Host, request("GET /public", "X-Api-Key: $KEY\nCookie: session=theirs")), "authorised false")
	if arrived := u.Heads()[0]; strings.Contains(arrived, "theirs") || strings.Contains(arrived, v.token) {
		t.Error("the upstream got", arrived)
	}
}

func TestARequestIsLoggedBeforeItsSecretLeaves(t *testing.T) {
	u, daemon := h.NewUpstream(t), h.NewDaemon(t)
	disk := daemon.OnOwnDisk(t)
	daemon.Start(t)
	arrived := make(chan bool)
	u.HandleFunc("/v1/fatal", func(_ http.ResponseWriter, r *http.Request) { close(arrived); <-r.Context().Done() })
	run := daemon.Run(t, "", "--policy", h.PolicyFile(t, specOf(u, "", "* /v1/*")), "--", "sh", "-c",
		`echo begun; while read path; do curl -s -XDELETE -H "x-api-key: $API_KEY" $API_URL$path; echo done; done`)
	in, err1 := run.StdinPipe()
	out, err2 := run.StdoutPipe()
	h.Must(t, err1, err2, run.Start())
	defer func() { _, _ = in.Close(), run.Wait() }()
	printed := bufio.NewReader(out)
	readUntil(t, printed, "begun\n")

	mend := disk.Stall(t)
	fmt.Fprintln(in, "/v1/unlogged")
	readUntil(t, printed, "cannot be logged")
	mend()
	wantNothingAt(t, u)
	h.Eventually(t, func() error { _, err := daemon.Checkpoint(t.Context()); return err })
	fmt.Fprintln(in, "/v1/fatal")
	select {
	case <-arrived:
	case <-time.After(h.Patience):
		t.Fatal("the request is not forwarded once the disk answers")
	}
	daemon.Kill(t)
	daemon.Start(t)
	run.WantMatch(t, "request allowed credential", func(e *event.Event) bool { return e.Request.Path == "/v1/fatal" && e.Count == 1 })
}

func TestARepositorysCredentialsNeedApproval(t *testing.T) {
	u, project := h.NewUpstream(t), h.Folder(t)
	shell(t, project, fmt.Sprintf("git init -q; echo 'spec: %s' >policy.yaml", lentSpec(u, ""))).Want(t, 0)
	run := func() h.Result {
		r := h.Shared.Run(t, project, "--policy", "policy.yaml", "--secret", "model=MINE", "--", "true")
		r.Env = append(r.Env, "MINE="+h.Secret)
		return r.Finish(t)
	}
	run().Want(t, 125, "model to https://"+u.Host, "approve "+project+"/policy.yaml")
	h.Shared.Call(t, "approve", project).Want(t, 0)
	run().Want(t, 125)
	h.Shared.Call(t, "approve", project+"/policy.yaml").Want(t, 0, "approved")
	run().Want(t, 0)
	shell(t, project, "sed -i s/"+u.Host+"/other.test/ policy.yaml").Want(t, 0) // as a pull would
	run().Want(t, 125, "model to https://other.test")
}
