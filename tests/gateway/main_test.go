// Package gateway tests the gateway, from real tasks to a server over TLS.
package gateway

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/vmtests/debian"
)

const sdk = "@anthropic-ai/sdk@1.25.0"

var sdkFolder string

func TestMain(m *testing.M) {
	cache, err := debian.Cache()
	sdkFolder = filepath.Join(cache, strings.ReplaceAll(sdk[1:], "/", "-"))
	if _, absent := os.Stat(sdkFolder + "/package-lock.json"); err == nil && absent != nil && !bed.Entered() { // while there is still a route out
		install := exec.Command("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", sdk)
		install.Dir, install.Stderr = sdkFolder, os.Stderr // --prefix would lose the machine's own settings
		err = errors.Join(os.MkdirAll(sdkFolder, 0o755), os.WriteFile(sdkFolder+"/package.json", []byte("{}"), 0o644), install.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "install", sdk, err)
		os.Exit(1)
	}
	h.Main(m)
}

func eachPoint(t *testing.T, test func(*testing.T)) {
	for _, h.At = range []h.Point{h.AtCgroup, h.AtInterface, h.AtBoth} {
		t.Run(string(h.At), test)
	}
	h.At = h.AtCgroup
}

// A caller is a task with its variables.
type caller struct {
	*h.Task
	base  *url.URL
	token string
}

func specOf(u *h.Upstream, more string, allow ...string) string {
	return "{credentials: [" + u.Credential(allow...) + "], " + more + "}"
}

func newCaller(t *testing.T, spec string) caller {
	t.Helper()
	c := caller{Task: h.Shared.Task(t, spec)}
	printed := h.Shared.Call(t, "attach", "--task", c.ID, "--policy", h.PolicyFile(t, spec)).Want(t, 0, "API_KEY=").Stdout
	_, variables, _ := strings.Cut(printed, "API_KEY=")
	var base string
	_, err := fmt.Sscanf(variables, "%s\nAPI_URL=%s", &c.token, &base)
	h.Must(t, err)
	c.base, err = url.Parse(base)
	h.Must(t, err)
	return c
}

// send writes a request as it is given, but for its line ends, $HOST and $KEY.
func (c caller) send(t *testing.T, request string) net.Conn {
	t.Helper()
	conn, err := c.Dialer().Dial("tcp", c.base.Host)
	h.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = strings.NewReplacer("\n", "\r\n", "$HOST", c.base.Host, "$KEY", c.token).WriteString(conn, request)
	h.Must(t, err, conn.SetDeadline(time.Now().Add(h.Patience/3)))
	return conn
}

// head is that of a request with the task's token, without the empty line.
func head(request string) string {
	return strings.Replace(request, " ", " /model", 1) + " HTTP/1.1\nHost: $HOST\nX-Api-Key: $KEY\n"
}

// answerOn returns the status, the headers and the body, or else the error.
func answerOn(conn net.Conn) string {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprintln(response.StatusCode, response.Header, string(body), response.Trailer)
}

func (c caller) want(t *testing.T, request string, texts ...string) string {
	t.Helper()
	conn := c.send(t, request+"\n")
	defer conn.Close()
	answer := answerOn(conn)
	for _, text := range texts {
		if !strings.Contains(answer, text) {
			t.Errorf("want %q after\n%sgot %s", text, request, answer)
		}
	}
	return answer
}

func wantNothingAt(t *testing.T, u *h.Upstream) {
	t.Helper()
	if heads := u.Heads(); len(heads) > 0 {
		t.Errorf("the upstream got %q", heads)
	}
}

// wantNoSecretIn looks through files, and the daemon's own.
func wantNoSecretIn(t *testing.T, texts ...string) {
	t.Helper()
	if found := h.Finish(t, exec.Command("grep", "-rl", "-D", "skip", "--exclude-dir=bpf", "hunter2", h.Shared.State, h.Shared.State+".log")); found.Status != 1 || strings.Contains(strings.Join(texts, ""), "hunter2") {
		t.Errorf("the secret is in %s or %q", found, texts)
	}
}
