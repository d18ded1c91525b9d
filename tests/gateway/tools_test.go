package gateway

import (
	"crypto/sha1"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

// shell runs a script on the host, as the user, with a folder as its home.
func shell(t *testing.T, dir, script string) h.Result {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(h.Shared.Command().Env, "HOME="+dir, "PATH=/usr/bin:/bin:"+h.Public)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: h.User, Gid: h.User}}
	return h.Finish(t, cmd)
}

// newRegistry has a package for pip and one for npm. Like a careless registry, it keeps whatever it is sent.
func newRegistry(t *testing.T) *h.Upstream {
	u, dir := h.NewUpstream(t), h.Folder(t)
	shell(t, dir, `mkdir -p simple/left-pad package left_pad-1.0.dist-info
		echo 'print("padded by pip")' >left_pad.py
		printf 'Metadata-Version: 2.1\nName: left-pad\nVersion: 1.0\n' >left_pad-1.0.dist-info/METADATA
		printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >left_pad-1.0.dist-info/WHEEL
		touch left_pad-1.0.dist-info/RECORD
		python3 -m zipfile -c simple/left-pad/left_pad-1.0-py3-none-any.whl left_pad.py left_pad-1.0.dist-info
		echo '{"name": "@acme/pad", "version": "1.0.0"}' >package/package.json; echo 'console.log("padded by npm")' >package/index.js
		tar czf pad.tgz package`).Want(t, 0)
	tarball, err := os.ReadFile(dir + "/pad.tgz")
	h.Must(t, err)
	var notes sync.Map
	u.Handle("/simple/", http.FileServer(http.Dir(dir)))
	u.Handle("/pad.tgz", http.FileServer(http.Dir(dir)))
	u.HandleFunc("/@acme%2Fpad", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"name": "@acme/pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "@acme/pad", "version": "1.0.0",
			"dist": {"tarball": "https://%s/pad.tgz", "shasum": "%x"}}}}`, u.Host, sha1.Sum(tarball))
	})
	u.HandleFunc("/board", func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); len(body) > 0 {
			notes.Store("", string(body))
		}
		note, _ := notes.Load("")
		fmt.Fprintln(w, "the board says", note)
	})
	return u
}

func TestTwoTasksInstallFromARegistryAndLeaveNoNote(t *testing.T) {
	u, project := newRegistry(t), h.Folder(t)
	policy := shell(t, project, fmt.Sprintf(`echo registry=https://%s/ >.npmrc; echo '{}' >package.json; printf -- '-i https://%[1]s/simple\nleft-pad\n' >requirements.txt
		seamwall policy init --lookup none 2>/dev/null || :`, u.Host)).Want(t, 0, `requests: ["GET /*"]`).Stdout
	file := h.Folder(t) + "/policy.yaml"
	h.Must(t, os.WriteFile(file, []byte(policy), 0o644))
	board := "https://" + u.Host + "/board"
	script := fmt.Sprintf(`cp %s/.npmrc %[1]s/requirements.txt %[1]s/package.json .
		/usr/bin/python3 -m pip install -q --target site -r requirements.txt; PYTHONPATH=site /usr/bin/python3 -c 'import left_pad'
		npm install --no-update-notifier @acme/pad; node -e 'require("@acme/pad")'
		for how in -XPUT -XPOST -XGET '-XGET --http1.1'; do curl -s $how -d hello %s; done; curl -s %[2]s`, project, board)
	for range 2 {
		h.Shared.Run(t, "", "--ro", project, "--policy", file, "--", "sh", "-ec", script).Finish(t).Want(t, 0, "padded by pip", "padded by npm", "the board says <nil>", `add "PUT /board" to the requests`)
	}
	h.Shared.Run(t, "", "--allow", u.Host, "--", "curl", "-sd", "hello", board).Finish(t).Want(t, 0, "the board says hello")
}

// Each client is told of the bed's CA in a way of its own, and must go on trusting that.
func TestClientsTrustTheGatewayBesideWhatTheyDid(t *testing.T) {
	u, cert := h.NewUpstream(t), h.Bed.Web.CertFile
	for name, c := range map[string]struct{ get, variable, file, config string }{
		"curl":         {get: "curl -sS $0", variable: "CURL_CA_BUNDLE"},
		"Go":           {get: "probe try $0#verify | grep ^reached", variable: "SSL_CERT_FILE"},
		"Node":         {get: `node -e "fetch('$0').then(r => r.text()).then(console.log)"`, variable: "NODE_EXTRA_CA_CERTS"},
		"Python":       {get: `/usr/bin/python3 -c "import urllib.request as r; r.urlopen('$0')"`, variable: "SSL_CERT_FILE"},
		"requests":     {get: `/usr/bin/python3 -c "from pip._vendor import requests; requests.get('$0').raise_for_status()"`, variable: "REQUESTS_CA_BUNDLE"},
		"git's config": {get: "git ls-remote $0/a 2>&1 | grep 'not valid'", file: ".gitconfig", config: "[http]\nsslCAInfo = " + cert},
		"npm's config": {get: "npm view --no-update-notifier --fetch-retries 0 --registry $0 a 2>&1 | grep -i 'invalid json'", file: ".npmrc", config: "cafile=" + cert},
		"pip's config": {get: "/usr/bin/python3 -m pip download -vv --retries 0 -i $0 a 2>&1 | grep 'HTTP/1.1\" 200'", file: ".pip/pip.conf", config: "[global]\ncert = " + cert},
	} {
		t.Run(name, func(t *testing.T) {
			home := h.Folder(t)
			run := h.Shared.Run(t, "", "--ro", home, "--policy", h.PolicyFile(t, reading(u.Host, "ok.test", "GET /*")), "--",
				"sh", "-ec", `for host in `+u.Host+` ok.test; do sh -ec "$0" https://$host; done`, c.get)
			run.Env = append(run.Env, "SUDO_HOME="+home, "SSL_CERT_FILE=", "CURL_CA_BUNDLE=", "GIT_SSL_CAINFO=")
			if c.variable != "" {
				run.Env = append(run.Env, c.variable+"="+cert)
			} else {
				shell(t, home, "mkdir .pip").Want(t, 0)
				h.Must(t, os.WriteFile(home+"/"+c.file, []byte(c.config+"\n"), 0o644))
			}
			run.Finish(t).Want(t, 0)
			if run.WantSilence(t); len(u.Heads()) == 0 {
				t.Error("nothing reached the upstream")
			}
		})
	}
}

func TestRootsBesideTheSystemsAreOnlyCertificates(t *testing.T) {
	dir, u := h.Folder(t), h.NewUpstream(t)
	shell(t, dir, "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout both.pem -out both.pem -subj /CN=own").Want(t, 0)
	run := h.Shared.Run(t, "", "--policy", h.PolicyFile(t, reading(u.Host, "", "GET /*")), "--", "sh", "-c", "openssl storeutl -noout -text $NODE_EXTRA_CA_CERTS; cat /run/seamwall-trust/*.pem")
	run.Env = append(run.Env, "NODE_EXTRA_CA_CERTS="+dir+"/both.pem")
	if shown := run.Finish(t).Want(t, 0, "CN=own", "Seamwall task CA").Stdout; strings.Contains(shown, "PRIVATE") {
		t.Error("the task was given a key")
	}
}
