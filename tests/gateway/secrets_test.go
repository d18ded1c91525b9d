package gateway

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

func TestRunHidesTheSecretThroughARotation(t *testing.T) {
	for name, c := range map[string]struct {
		uid  string
		mode os.FileMode
	}{"from root": {"0", 0o600}, "that anyone can read": {"65534", 0o644}} {
		t.Run(name, func(t *testing.T) {
			u := h.NewUpstream(t)
			folder := filepath.Dir(u.SecretFile)
			h.Must(t, os.Chmod(u.SecretFile, c.mode), os.WriteFile(folder+"/beside", []byte("still shown\n"), 0o644))
			look := "cat " + folder + "/* /proc/*/environ || :; env; echo looked; "
			run := h.Shared.Run(t, "", "--policy", h.PolicyFile(t, specOf(u, "", "GET /v1/*")), "--ro", folder, "--env", "API_KEY="+h.Secret, "--", "sh", "-c", "unset http_proxy; "+look+h.UseCredential+"; read _; "+look)
			run.Env = append(run.Env, "SUDO_UID="+c.uid, "http_proxy=http://other.test:3128")
			in, err1 := run.StdinPipe()
			out, err2 := run.StdoutPipe()
			h.Must(t, err1, err2, run.Start())
			defer func() { _ = run.Wait() }()
			defer in.Close()
			var printed strings.Builder
			lines := bufio.NewReader(io.TeeReader(out, &printed))
			readUntil(t, lines, h.CredentialHolds)
			h.Must(t, os.WriteFile(folder+"/new", []byte(h.Secret+"-next"), c.mode), os.Rename(folder+"/new", u.SecretFile), in.Close())
			readUntil(t, lines, "looked")
			h.Result{Stdout: printed.String()}.Want(t, 0, "still shown", "no_proxy=127.0.0.1")
			wantNoSecretIn(t, printed.String())
		})
	}
}

func TestATokenIsNoFinding(t *testing.T) {
	task := h.Shared.Task(t, specOf(h.NewUpstream(t), "", "GET /"), "--env", "OTHER_API_KEY=real")
	if found := h.Shared.Call(t, "inspect", task.ID).Want(t, 1, "$OTHER_API_KEY"); strings.Contains(found.Stdout, "$API_KEY") {
		t.Error(found)
	}
}

func TestATaskCannotSwapTheSecret(t *testing.T) {
	u, work := h.NewUpstream(t), h.Folder(t)
	h.Must(t, os.Rename(filepath.Dir(u.SecretFile), work+"/keys"))
	u.SecretFile = work + "/keys/model"
	policy := h.PolicyFile(t, specOf(u, "", "GET /v1/*"))
	h.Shared.Run(t, work, "--policy", policy, "--", "sh", "-ec", `cat keys/model; mv keys old; mkdir keys
		echo theirs >keys/model; curl -s -H "x-api-key: $API_KEY" $API_URL/v1/a
		ln -sf /etc/hostname keys/model; curl -s -H "x-api-key: $API_KEY" $API_URL/v1/b
		rm -r keys; mv old keys`).Finish(t).Want(t, 0, "others than root can change", "is not root's")
	wantNothingAt(t, u)
	asRoot := h.Shared.Run(t, work, "--policy", policy, "--", "true")
	asRoot.Env = append(asRoot.Env, "SUDO_UID=0")
	asRoot.Finish(t).Want(t, 125, "the task can write "+work)
}

func TestOnlyRootsPoliciesNameASecret(t *testing.T) {
	const group = 4242
	u, dir := h.NewUpstream(t), h.Folder(t)
	spec := specOf(u, "", "GET /v1/*")
	for _, name := range []string{"roots", "theirs"} {
		h.Must(t, os.WriteFile(dir+"/"+name+".yaml", []byte("spec: "+spec), 0o644))
	}
	h.Must(t, os.Chown(dir+"/theirs.yaml", h.User, h.User))
	daemon := h.NewDaemon(t, "--group", fmt.Sprint(group), "--policy-dir", dir).Start(t)
	run := func(member bool, flags ...string) h.Result {
		r := daemon.Run(t, "", append(flags, "--", "sh", "-c", h.UseCredential)...)
		if member {
			r.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: h.User, Gid: h.User, Groups: []uint32{group}}}
			r.Env = append(r.Env, "HOME="+h.Home)
		}
		return r.Finish(t)
	}
	const refusal = "only root's policies may name a secret"
	run(true, "--policy", dir+"/roots.yaml").Want(t, 125, refusal)
	run(true, "--policy", "roots", "--mode", "audit").Want(t, 125, refusal)
	run(false, "--policy", dir+"/theirs.yaml").Want(t, 125, refusal)
	run(false, "--policy", "theirs").Want(t, 125, refusal)
	wantNothingAt(t, u)
	run(true, "--policy", "roots").Want(t, 0, h.CredentialHolds, "reached "+u.Host+":443 with credential model", "refused busybox → GET "+u.Host+":443/admin")

	h.Must(t, os.Remove(u.SecretFile))
	run(false, "--policy", "roots").Want(t, 125, "credential model: "+u.SecretFile+": no such file")
}
