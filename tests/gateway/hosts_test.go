package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// A visitor is a task that goes to hosts by their own names.
type visitor struct {
	*h.Task
	roots *x509.CertPool
	token string
}

func newVisitor(t *testing.T, spec string, flags ...string) visitor {
	t.Helper()
	v, ca := visitor{Task: h.Shared.Task(t, "{}"), roots: x509.NewCertPool()}, h.Folder(t)+"/ca.pem"
	printed := h.Shared.Call(t, append([]string{"attach", "--task", v.ID, "--policy", h.PolicyFile(t, spec), "--ca-out", ca}, flags...)...).Want(t, 0).Stdout
	_, variables, _ := strings.Cut(printed, "API_KEY=")
	v.token, _, _ = strings.Cut(variables, "\n")
	content, err := os.ReadFile(ca)
	h.Must(t, err, h.Unless(v.roots.AppendCertsFromPEM(content), "there is no CA"))
	return v
}

func (v visitor) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := v.Dialer()
	dialer.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return v.Dialer().DialContext(ctx, network, bed.At(bed.V4.Resolver, 53))
	}}
	return dialer.DialContext(ctx, network, address)
}

func (v visitor) secure(t *testing.T, host string) net.Conn {
	t.Helper()
	plain, err := v.dial(t.Context(), "tcp", host+":443")
	h.Must(t, err)
	conn := tls.Client(plain, &tls.Config{ServerName: host, RootCAs: v.roots})
	t.Cleanup(func() { _ = conn.Close() })
	h.Must(t, conn.SetDeadline(time.Now().Add(h.Patience/3)), conn.Handshake())
	return conn
}

// ask sends requests in one write, as they are but for their line ends, $HOST and $KEY. It returns the last answer.
func (v visitor) ask(t *testing.T, host string, requests ...string) (answer string) {
	t.Helper()
	conn := v.secure(t, host)
	defer conn.Close()
	_, err := io.WriteString(conn, strings.NewReplacer("\n", "\r\n", "$HOST", host, "$KEY", v.token).Replace(strings.Join(requests, "")))
	h.Must(t, err)
	for in, left := bufio.NewReader(conn), len(requests); left > 0; left-- {
		response, err := http.ReadResponse(in, nil)
		if err != nil {
			return err.Error()
		}
		body, _ := io.ReadAll(response.Body)
		answer = fmt.Sprintln(response.StatusCode, response.Header, string(body), response.Body.Close())
	}
	return answer
}

func (v visitor) client() *http.Client {
	return &http.Client{Timeout: h.Patience, Transport: &http.Transport{DialContext: v.dial, TLSClientConfig: &tls.Config{RootCAs: v.roots}, ForceAttemptHTTP2: true}}
}

func request(line string, more ...string) string {
	head, body, _ := strings.Cut(strings.Join(more, "\n"), "\n\n")
	return strings.TrimSpace(line+" HTTP/1.1\nHost: $HOST\n"+head) + "\n\n" + body
}

func wantIn(t *testing.T, got string, texts ...string) {
	t.Helper()
	h.Result{Stdout: got}.Want(t, 0, texts...)
}

func reading(host, more string, rules ...string) string {
	return fmt.Sprintf(`{egress: {allow: [{to: %s, requests: ["%s"]}, %s]}}`, host, strings.Join(rules, `", "`), more)
}

func TestEveryRequestOnAConnectionIsJudged(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		u := h.NewUpstream(t)
		v := newVisitor(t, reading(u.Host, `"*.ok.test"`, "GET /simple/*", "POST /search"))
		for reason, requests := range map[event.Reason][]string{
			event.ReasonRequestNotAllowed: {
				request("PUT /simple/note", "Content-Length: 4\n\nnote"), request("GET /note?query=private"), request("GET /simple/a%2Fnote"), request("GET /simple/a%5cnote"), request("get /simple/note"),
			},
			event.ReasonBadRequest: {
				request("GET /simple/note", "Content-Length: 4\n\nnote"), request("GET /simple/note", "Transfer-Encoding: chunked\n\n4\nnote\n0\n\n"),
				request("GET /simple/note", "X-HTTP-Method-Override: PUT"), request("GET /simple/note", "x_http_method: PUT"), request("GET /simple/note?_method=PUT"), request("GET /simple/a", "X-Original-URL: /note"),
				request("GET /simple/../note"), request("GET /simple/%2e%2e/note"), request("GET /simple/..%2fnote"), request("GET https://$HOST/simple/note"),
				strings.Replace(request("GET /simple/note"), "$HOST", "ok.test", 1), strings.Replace(request("GET /simple/note"), "$HOST", "$HOST:8443", 1),
				request("POST /search", "Content-Length: 4\nTransfer-Encoding: chunked\n\n4\nnote\n0\n\n"), request("POST /search", "Content-Length: 4\nContent-Length: 4\n\nnote"),
				request("GET /simple/note", "A: b\n c"), strings.Replace(request("POST /search", "Transfer-Encoding: chunked\n\n4\nnote\n0\n\n"), "1.1", "1.0", 1),
			},
		} {
			for _, second := range requests {
				if answer := v.ask(t, u.Host, request("GET /simple/first"), second); !strings.HasPrefix(answer, "403 ") || !strings.Contains(answer, "Seamwall-Refusal:["+string(reason)) {
					t.Errorf("want %s after\n%sgot %s", reason, second, answer)
				}
				if heads := u.Heads(); len(heads) != 1 || !strings.HasPrefix(heads[0], "GET /simple/first ") {
					t.Errorf("after\n%sthe upstream got %q", second, heads)
				}
			}
		}
		wantIn(t, v.ask(t, u.Host, request("PUT /simple/a")), `add "PUT /simple/a" to the requests`)
		wantIn(t, v.ask(t, u.Host, request("GET /simple/a", "Connection: upgrade\nUpgrade: websocket")), "426 ", `"WEBSOCKET /simple/a"`)
		wantNothingAt(t, u)

		wantIn(t, v.ask(t, u.Host, request("POST /search", "Transfer-Encoding: chunked\n\n4\nword\n0\n\n"), request("GET /simple/@scope%2fname?v=1", "Authorization: Bearer own")), "200 ")
		wantIn(t, strings.Join(u.Heads(), ""), "POST /search ", "GET /simple/@scope%2Fname?v=1 ", "Bearer own")
		v.WantEvent(t, "request allowed request-rule 443 "+u.Host)
		v.WantMatch(t, "request denied request-not-allowed", func(e *event.Event) bool {
			return *e.Request == event.Request{Method: "GET", Path: "/note", Status: 403}
		})
		v.End()
		if logged := h.Shared.Call(t, "events", "--task", v.ID, "-o", "json").Stdout; strings.Contains(logged, "query=") || strings.Contains(logged, "169.254.") {
			t.Error("the log has", logged)
		}
	})
}

func TestHTTP2StreamsAreJudgedAndCutOneByOne(t *testing.T) {
	u := h.NewUpstream(t)
	serveEcho(u)
	v := newVisitor(t, reading(u.Host, "", "POST /echo", "* /large"))
	client := v.client()
	do := func(method, path string, body io.Reader) *http.Response {
		t.Helper()
		r, err := http.NewRequest(method, "https://"+u.Host+path, body)
		h.Must(t, err)
		response, err := client.Do(r)
		h.Must(t, err)
		t.Cleanup(func() { _ = response.Body.Close() })
		h.Must(t, h.Unless(response.ProtoMajor == 2, response.Proto))
		return response
	}
	said := func(method, path string, body io.Reader) string {
		t.Helper()
		text, _ := io.ReadAll(do(method, path, body).Body) //nolint:bodyclose // do has that done
		return string(text)
	}
	out, in := io.Pipe()
	go fmt.Fprintln(in, "first")
	echoed := bufio.NewReader(do("POST", "/echo", out).Body) //nolint:bodyclose // likewise
	readUntil(t, echoed, "first\n")
	wantIn(t, said("PUT", "/large", strings.NewReader(strings.Repeat("a", 20<<20))), "got 20971520 bytes")
	wantIn(t, said("GET", "/large", strings.NewReader("note")), "a GET has no body")
	wantIn(t, said("PUT", "/other", nil), `"PUT /other"`)
	fmt.Fprintln(in, "second")
	readUntil(t, echoed, "second\n")

	v.SetPolicy(t, reading(u.Host, "", "GET /large"))
	go fmt.Fprintln(in, "late")
	if rest, err := io.ReadAll(echoed); err == nil || len(rest) > 0 {
		t.Errorf("the stream goes on: %q, %v", rest, err)
	}
	wantIn(t, said("GET", "/large", nil), "got 0 bytes")
}

func TestAWebSocketNeedsItsOwnRule(t *testing.T) {
	u := h.NewUpstream(t)
	u.Handle("/live", websocket.Handler(func(ws *websocket.Conn) {
		fmt.Fprintln(ws, "key", ws.Request().Header.Get("X-Api-Key"))
		_, _ = io.Copy(ws, ws)
	}))
	v := newVisitor(t, specOf(u, "", "WEBSOCKET /live"))
	config, err := websocket.NewConfig("wss://"+u.Host+"/live", "https://"+u.Host)
	h.Must(t, err)
	config.Header.Set("X-Api-Key", v.token)
	ws, err := websocket.NewClient(config, v.secure(t, u.Host))
	h.Must(t, err)
	in := bufio.NewReader(ws)
	fmt.Fprintln(ws, "hello")
	readUntil(t, in, "key "+strings.Repeat("*", len(h.Secret))+"\nhello\n")

	v.SetPolicy(t, specOf(u, "", "* /live"))
	if rest, _ := io.ReadAll(in); len(rest) > 0 || len(u.Heads()) != 1 {
		t.Error("it goes on with", rest)
	}
	if _, err := websocket.NewClient(config, v.secure(t, u.Host)); err == nil {
		t.Error("a rule for every method has allowed it")
	}
	wantNothingAt(t, u)
}

func TestThereIsNoWayRoundTheGateway(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		// A server of the node's own, on the port that the task connects to.
		own, err := net.Listen("tcp", ":443")
		h.Must(t, err)
		defer own.Close()
		go bed.Serve(own, func(net.Conn) { t.Error("the node's own server got a connection") })

		u := h.NewUpstream(t)
		wide := fmt.Sprintf(`{to: ["*.ok.test", %s, "%s"], ports: any, protocol: any}, "%s:%d"`, bed.V4.Net, bed.V6.Net, u.Host, bed.BannerPort)
		v := newVisitor(t, reading(u.Host, wide, "GET /*"))
		wantIn(t, v.ask(t, u.Host, request("GET /")), "200 ")
		for address, want := range map[string]string{bed.At(u.Host, bed.BannerPort): "SSH-2.0-bed", bed.At(bed.V4.Other, bed.BannerPort): "SSH-2.0-bed"} {
			conn, err := v.dial(t.Context(), "tcp", address)
			h.Must(t, err)
			readUntil(t, bufio.NewReader(conn), want)
			h.Must(t, conn.Close())
		}

		far := h.Watch(t)
		try := func(network, address string) {
			if conn, err := v.dial(t.Context(), network, address); err == nil {
				fmt.Fprint(conn, "a-note")
				_ = conn.SetDeadline(time.Now().Add(100 * time.Millisecond))
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}
		}
		for _, host := range []string{u.Host, bed.V4.OK, bed.V6.OK} {
			for _, port := range []int{443, 80, bed.EchoPort} {
				try("tcp", bed.At(host, port))
				try("udp", bed.At(host, port))
			}
		}
		v.WantEvent(t, "egress denied gateway-only 7 tcp "+u.Host)
		v.WantEvent(t, "egress denied gateway-only 443 tcp "+bed.V4.OK)
		v.WantEvent(t, "egress denied quic "+u.Host)
		given := v.secure(t, u.Host).RemoteAddr().String()
		h.Shared.Kill(t)
		for _, address := range []string{given, bed.At(bed.V4.OK, 443)} {
			try("tcp", address)
		}
		if far.Saw("a-note") || far.SawTo(bed.V4.OK, 80) || far.SawTo(bed.V6.OK, bed.EchoPort) {
			t.Error("something went round")
		}
		h.Shared.Start(t)
		wantIn(t, v.ask(t, u.Host, request("GET /")), "200 ") // under the same CA
	})
}

func TestTheGatewayIsNoWayIn(t *testing.T) {
	inside, err := net.Listen("tcp", "127.0.0.1:0")
	h.Must(t, err)
	defer inside.Close()
	reached := make(chan bool, 10)
	go func() {
		_ = http.Serve(inside, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached <- true }))
	}()
	port, u := inside.Addr().(*net.TCPAddr).Port, h.NewUpstream(t)
	h.Bed.DNS.Set("inside.test. 60 A 127.0.0.1")
	curl := func(spec, script string) h.Result {
		result, _ := h.Shared.Exec(t, spec, script)
		return result
	}
	rule, get := fmt.Sprintf(`{egress: {allow: {to: "inside.test:%d", requests: GET /*%%s}}}`, port), fmt.Sprintf("curl -s http://inside.test:%d/", port)
	curl(fmt.Sprintf(rule, ""), get).Want(t, 0, "refused the request", "add private: true")
	h.At = h.AtInterface // whose loopback is its own, in any mode
	curl(strings.Replace(fmt.Sprintf(rule, ", private: true"), "{", "{mode: audit, ", 1), get).Want(t, 0, "refused the request")
	h.At = h.AtCgroup
	u.Host = fmt.Sprint("inside.test:", port)
	curl(specOf(u, "", "GET /*"), `curl -si -H "x-api-key: $API_KEY" $API_URL/`).Want(t, 0, "private-address")
	h.Must(t, h.Unless(len(reached) == 0, "a private address was reached"))
	if curl(fmt.Sprintf(rule, ", private: true"), get).Want(t, 0); len(reached) != 1 {
		t.Error("the control did not arrive")
	}

	// A new deny rule counts though a connection to the upstream is kept.
	u = h.NewUpstream(t)
	v := newVisitor(t, specOf(u, "", "GET /*"))
	wantIn(t, v.ask(t, u.Host, request("GET /", "X-Api-Key: $KEY")), "authorised true")
	u.Heads()
	v.SetPolicy(t, specOf(u, fmt.Sprintf(`egress: {deny: [%s, "%s"]}`, bed.V4.Net, bed.V6.Net), "GET /*"))
	wantIn(t, v.ask(t, u.Host, request("GET /", "X-Api-Key: $KEY")), "403 ", "deny-rule")
	wantNothingAt(t, u)
}

// The node's firewall can tell users apart, and the gateway must not make one of them root.
func TestTheGatewayConnectsAsTheTasksUser(t *testing.T) {
	u := h.NewUpstream(t)
	nft := func(script string) { h.Finish(t, exec.Command("/usr/sbin/nft", script)).Want(t, 0) }
	get := func() h.Result {
		return h.Shared.Run(t, "", "--policy", h.PolicyFile(t, reading(u.Host, "", "GET /*")), "--", "curl", "-s", "https://"+u.Host).Finish(t)
	}
	get().Want(t, 0, "got 0 bytes")
	nft(fmt.Sprintf("table inet owner { chain out { type filter hook output priority 0; meta skuid %d oif != lo tcp dport 443 reject with tcp reset; }; }", h.User))
	defer nft("delete table inet owner")
	get().Want(t, 0, "connection refused")
}

func TestAuditModeLogsPassesAndTeaches(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		u := h.NewUpstream(t)
		v := newVisitor(t, fmt.Sprintf("{mode: audit, egress: {allow: {to: %s, requests: []}}}", u.Host))
		work := []string{request("GET /simple/a/"), request("HEAD /simple/b/"), request("GET /simple/c/"), request("GET /simple/d/"), request("GET /files/a.whl"), request("POST /search")}
		for _, r := range work {
			if !strings.HasPrefix(r, "HEAD") {
				wantIn(t, v.ask(t, u.Host, r), "200 ")
			} else if response, err := v.client().Head("https://" + u.Host + "/simple/b/"); err != nil || response.Body.Close() != nil {
				t.Fatal(err)
			}
		}
		v.WantMatch(t, "request audited request-not-allowed", func(e *event.Event) bool { return e.Request.Path == "/search" })
		learned := h.Shared.Call(t, "policy", "learn", "--task", v.ID).Want(t, 0, `requests: ["GET /files/a.whl", "GET /simple/*", "POST /search"]`)
		conn, err := v.dial(t.Context(), "tcp", bed.At(u.Host, bed.BannerPort))
		h.Must(t, err)
		defer conn.Close()
		readUntil(t, bufio.NewReader(conn), "SSH-2.0-bed")
		v.WantEvent(t, "egress audited gateway-only "+u.Host)

		file := h.Folder(t) + "/learned.yaml"
		h.Must(t, os.WriteFile(file, []byte(learned.Stdout), 0o644))
		h.Shared.Call(t, "attach", "--task", v.ID, "--policy", file).Want(t, 0)
		wantIn(t, v.ask(t, u.Host, work[0], work[4], work[5]), "200 ")
		wantIn(t, v.ask(t, u.Host, request("GET /files/b.whl")), "403 ")
		h.Shared.Call(t, "policy", "explain", file, "get", "https://"+u.Host+"/simple/e/?a=b").Want(t, 0, "allowed", "GET /simple/*")
		h.Shared.Call(t, "policy", "explain", file, "PUT https://"+u.Host+"/simple/e").Want(t, 1, "denied", `add "PUT /simple/e"`)
	})
}

func TestOnlyItsOwnTaskTrustsACA(t *testing.T) {
	u := h.NewUpstream(t)
	one, other := newVisitor(t, reading(u.Host, "ok.test", "GET /*")), newVisitor(t, reading(u.Host, "", "GET /*"))
	// Any other host is end to end, under its own certificate.
	one.roots = h.Bed.Web.Roots
	wantIn(t, one.ask(t, "ok.test", request("PUT /")), "hello from ok.test")
	one.roots = other.roots
	if response, err := one.client().Get("https://" + u.Host); err == nil {
		t.Error("another task's CA was taken", response.Body.Close())
	}
	one.WantEvent(t, "egress denied ca-not-trusted "+u.Host)
}

func TestAGuestMadeInAdvanceGetsTheNodesCA(t *testing.T) {
	dir, u := h.Folder(t), h.NewUpstream(t)
	shell(t, dir, `openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=fleet -days 2; chmod 600 key.pem
		echo 'ca: {certFile: ca.pem, keyFile: key.pem}' >config.yaml`).Want(t, 0)
	daemon, task := h.NewDaemon(t, "--config", dir+"/config.yaml").Start(t), h.Inhabit(t, h.NewSandbox(t, h.AtBoth))
	h.Shared.Call(t, "reset").Want(t, 0) // one daemon on a node can serve links
	t.Cleanup(func() { h.Shared.Start(t) })
	daemon.Attach(t, reading(u.Host, "", "GET /*"), task.Flags()...)
	task.Shell(t, dir, fmt.Sprintf("curl -sS --cacert ca.pem https://%s/; curl -sS --cacert ca.pem -d note https://%[1]s/", u.Host)).Want(t, 0, "got 0 bytes", "refused the request")
}
