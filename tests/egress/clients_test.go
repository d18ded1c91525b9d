package egress

import (
	"archive/zip"
	"bytes"
	"crypto/ed25519"
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func zipOf(t *testing.T, files map[string]string) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, content := range files {
		f, err := w.Create(name)
		h.Must(t, err)
		fmt.Fprint(f, content)
	}
	h.Must(t, w.Close())
	return archive.Bytes()
}

// servePackages puts one package of each kind on the bed's web server.
func servePackages(t *testing.T) {
	t.Helper()
	dir := h.Folder(t)
	prepare := exec.Command("sh", "-ec", `
		git init -q repo; echo cloned >repo/file; git -C repo add .; git -C repo -c user.name=a -c user.email=a@b.test commit -qm first
		mkdir package; echo '{"name":"tiny","version":"1.0.0"}' >package/package.json; tar czf tiny.tgz package`)
	prepare.Dir = dir
	h.Finish(t, prepare).Want(t, 0)
	git, err := exec.LookPath("git")
	h.Must(t, err)
	h.Bed.Web.Handle("/git/", &cgi.Handler{Path: git, Root: "/git", Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}})

	tarball, err := os.ReadFile(dir + "/tiny.tgz")
	h.Must(t, err)
	for path, content := range map[string][]byte{
		"/npm/tiny":     []byte(`{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"tiny","version":"1.0.0","dist":{"tarball":"https://ok.test/npm/tiny.tgz"}}}}`),
		"/npm/tiny.tgz": tarball,
		"/pip/tiny/":    []byte(`<!DOCTYPE html><a href="/tiny-1.0-py3-none-any.whl">tiny-1.0-py3-none-any.whl</a>`),
		"/tiny-1.0-py3-none-any.whl": zipOf(t, map[string]string{
			"tiny.py": "", "tiny-1.0.dist-info/RECORD": "", "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
			"tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		}),
		"/go/tiny.test/m/@v/v1.0.0.info": []byte(`{"Version":"v1.0.0"}`),
		"/go/tiny.test/m/@v/v1.0.0.mod":  []byte("module tiny.test/m\n"),
		"/go/tiny.test/m/@v/v1.0.0.zip":  zipOf(t, map[string]string{"tiny.test/m@v1.0.0/go.mod": "module tiny.test/m\n"}),
	} {
		h.Bed.Web.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) })
	}
}

// serveSSH lets anyone in on port 22, and answers every command with its own text.
func serveSSH(t *testing.T) {
	t.Helper()
	_, key, err := ed25519.GenerateKey(nil)
	h.Must(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	var l net.Listener
	h.Must(t, err, h.Bed.InFar(func() (err error) {
		l, err = net.Listen("tcp", at("::", 22))
		return err
	}))
	t.Cleanup(func() { _ = l.Close() })
	go bed.Serve(l, func(conn net.Conn) {
		_, sessions, others, err := ssh.NewServerConn(conn, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(others)
		for session := range sessions {
			channel, requests, _ := session.Accept()
			for request := range requests {
				if _ = request.Reply(true, nil); request.Type == "exec" {
					_, _ = channel.Write(request.Payload[4:])
					_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
					_ = channel.Close()
				}
			}
		}
	})
}

func TestRealClientsOfSSHGoByName(t *testing.T) {
	where.Host(t)
	serveSSH(t)
	eachFamily(t, func(t *testing.T, f bed.Family) {
		login := "ssh -F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -" + f.Name[3:]
		far := h.Watch(t)
		result, run := h.Shared.Exec(t, "{egress: {allow: ok.test:22}}", login+" ok.test let in; "+login+" "+f.Other+" true")
		result.Want(t, 255, "let in")
		run.WantEvent(t, "egress denied 22 "+f.Other)
		if far.SawTo(f.Other, 0) {
			t.Error("a refused packet arrived")
		}
		run.WantEvent(t, "egress allowed name-rule ok.test 22 "+f.OK)
	})
}

var packagesServed sync.Once

func TestRealClientsNeedNoProxySettings(t *testing.T) {
	where.Host(t)
	packagesServed.Do(func() { servePackages(t) })
	clients := map[string]string{
		"curl": "curl -fsS https://ok.test/",
		"git":  "git clone -q https://ok.test/git/repo && grep cloned repo/file",
	}
	if !testing.Short() { // these take minutes under emulation, and ask nothing more of the kernel
		clients["pip"] = "/usr/bin/python3 -m pip --isolated --disable-pip-version-check --cert $SSL_CERT_FILE install -i https://ok.test/pip --target . tiny && test -f tiny.py"
		clients["npm"] = "npm install --prefix . --cafile $SSL_CERT_FILE --registry https://ok.test/npm/ --no-audit --no-update-notifier tiny && test -d node_modules/tiny"
		clients["go"] = "GOENV=off GOFLAGS=-modcacherw GOPROXY=https://ok.test/go GOSUMDB=off GOPATH=$PWD go mod download tiny.test/m@v1.0.0 && test -d pkg/mod/tiny.test"
	}
	eachFamily(t, func(t *testing.T, f bed.Family) {
		useResolvConf(t, "nameserver "+f.Resolver+"\n")
		h.Bed.DNS.Set(record(f, "ok.test", 60, f.OK))
		defer h.Bed.DNS.Point("ok.test", bed.V4.OK, bed.V6.OK)
		for name, script := range clients {
			t.Run(name, func(t *testing.T) {
				result, run := h.Shared.Exec(t, "{egress: {allow: ok.test}}", script)
				result.Want(t, 0)
				run.WantSilence(t)
				run.WantEvent(t, "egress allowed name-rule ok.test 443 "+f.OK)
			})
		}
	})
}
