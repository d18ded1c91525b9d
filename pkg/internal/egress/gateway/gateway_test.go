package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
	"github.com/seamwall/seamwall/tests/where"
)

const secret, seed = "sk-hunter2-hunter3", "seed"

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func credential(upstream, dir string) policy.Credential {
	return policy.Credential{Name: "m", Upstream: upstream, Header: "x-api-key", Secret: policy.FileRef{File: dir + "/secret"}, Allow: []string{"* /v1/*"}, Env: policy.Variables{URL: "U", Token: "T"}}
}

// listening is a task that is enforced, and that hands on what is reported of it.
type listening chan event.Event

func (l listening) Report(e event.Event)                    { l <- e }
func (listening) Record(context.Context, event.Event) error { return nil }
func (listening) Paused() bool                              { return false }
func (listening) Audited() bool                             { return false }
func (listening) LookUp(context.Context, string) ([]netip.Addr, error) {
	return nil, errors.ErrUnsupported
}

func settingsOf(t testing.TB, c policy.Credential, rules ...policy.Rule) Settings {
	p := policy.New("p")
	p.Spec.Credentials, p.Spec.Egress.Allow = []policy.Credential{c}, rules
	ev, err := policy.NewEvaluator(p, nil)
	must(t, err)
	return Settings{Evaluator: ev, Addresses: AddressesOf(ev), Credentials: p.Spec.Credentials, Seed: seed}
}

// start returns a way to connect to a gateway, and its events.
func start(t *testing.T, limits Limits, upstream http.HandlerFunc) (dial func(request string) net.Conn, events chan event.Event) {
	server, dir := httptest.NewTLSServer(upstream), t.TempDir()
	c := credential(server.URL, dir)
	c.CA.File, events = dir+"/ca", make(chan event.Event, 100)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err, os.WriteFile(c.Secret.File, []byte(secret), 0o600), os.WriteFile(c.CA.File, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	g := New(limits, listening(events), nil, settingsOf(t, c))
	t.Cleanup(func() { g.Close(); server.Close(); _ = listener.Close() })
	return func(request string) net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		must(t, err)
		theirs, err := listener.AcceptTCP()
		must(t, err, conn.SetDeadline(time.Now().Add(time.Minute)))
		g.Serve(theirs, Caller{Asked: OnLoopback})
		t.Cleanup(func() { _ = conn.Close() })
		fmt.Fprint(conn, strings.ReplaceAll(request, "$HEAD", fmt.Sprintf("HTTP/1.1\r\nHost: %s\r\nX-Api-Key: %s\r\n", OnLoopback, tokenOf(seed, "m"))))
		return conn
	}, events
}

func answerEarly(w http.ResponseWriter, _ *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.WriteHeader(http.StatusTooManyRequests)
}

func TestAConnectionIsKeptOnlyAfterAWholeBody(t *testing.T) {
	dial, events := start(t, DefaultLimits, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/early" {
			answerEarly(w, r)
		} else {
			_, _ = io.Copy(io.Discard, r.Body)
		}
	})
	for request, want := range map[string]string{
		"PUT /m/v1/a $HEADContent-Length: 5\r\n\r\nwhole":                      "200 false credential",
		"PUT /m/v1/early $HEADTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n": "429 true credential",
		"PUT /m/v1/a $HEADTransfer-Encoding: chunked\r\n\r\nno\r\n":            "403 true credential",
		"GET /m/v1/a $HEAD" + strings.Repeat("A: b\r\n", maxHeaders) + "\r\n":  "403 true bad-request",
	} {
		response, err := http.ReadResponse(bufio.NewReader(dial(request)), nil)
		must(t, err)
		must(t, response.Body.Close())
		if got := fmt.Sprint(response.StatusCode, response.Close, " ", (<-events).Reason); got != want {
			t.Errorf("%.60q: got %s, want %s", request, got, want)
		}
	}
}

func TestIdleConnectionsEnd(t *testing.T) {
	const short = 200 * time.Millisecond
	dial, _ := start(t, Limits{Connections: 16, Requests: 16, HeaderBytes: 4096, Header: short, Idle: short, Stall: short}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/early" {
			answerEarly(w, r)
		} else if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path == "/v1/silent" {
			<-r.Context().Done()
		}
	})
	for _, request := range []string{
		"", "GET /m/v1/a $HEAD", "GET /m/v1/a $HEAD\r\n", "GET /m/v1/a $HEAD\r\nGET /", "GET /m/v1/silent $HEAD\r\n",
		"PUT /m/v1/a $HEADContent-Length: 9\r\n\r\nhalf", "PUT /m/v1/early $HEADContent-Length: 9\r\n\r\nhalf", "PUT /m/refused $HEADContent-Length: 9\r\n\r\nhalf",
	} {
		if _, err := io.ReadAll(dial(request)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("after %q it stays open", request)
		}
	}
}

func TestConnectionsAndHeadsAreBounded(t *testing.T) {
	limits := DefaultLimits
	limits.Connections, limits.Header = 2, time.Minute
	dial, events := start(t, limits, func(http.ResponseWriter, *http.Request) {})
	want := func(conn net.Conn, status string, reason event.Reason) {
		t.Helper()
		if line, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, status) || (<-events).Reason != reason {
			t.Errorf("got %q, want %s and %s", line, status, reason)
		}
	}
	want(dial("GET /m/v1/a $HEAD\r\n"), "200", event.ReasonCredential)
	second, third := dial(""), dial("")
	dial("")
	if n, err := dial("").Read(make([]byte, 1)); n > 0 || !errors.Is(err, io.EOF) {
		t.Error("the fifth connection got", n, err)
	}
	fmt.Fprint(third, "GET / HTTP/1.0\r\n\r\n")
	want(third, "403", event.ReasonQuota)
	for range 3 {
		<-events
	}
	fmt.Fprint(second, "GET / HTTP/1.0\r\nA: ", strings.Repeat("a", 2*limits.HeaderBytes))
	want(second, "431", event.ReasonBadRequest)
}

func TestMaskingDoesNotDependOnThePieces(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	for range 500 {
		var whole string
		for range random.IntN(8) {
			whole += []string{secret, secret[:random.IntN(len(secret))] + "?", "\n", "text "}[random.IntN(4)]
		}
		out := httptest.NewRecorder()
		m := newMasker(out, []string{secret})
		m.timer = time.AfterFunc(0, func() {}) // so that a slow machine releases nothing
		for piece := range slices.Chunk([]byte(whole), 1+random.IntN(40)) {
			_, _ = m.Write(piece)
		}
		if m.finish(); out.Body.String() != strings.ReplaceAll(whole, secret, strings.Repeat("*", len(secret))) {
			t.Fatalf("%q became %q", whole, out.Body)
		}
	}
}

type slowReader struct{ *httptest.ResponseRecorder }

func (slowReader) Flush() { time.Sleep(2 * holdFor) }

func TestASlowReaderDoesNotAgeWhatIsHeld(t *testing.T) {
	m := newMasker(slowReader{httptest.NewRecorder()}, []string{secret})
	_, _ = m.Write([]byte(secret[:9]))
	began := time.Now()
	m.Flush()
	if m.finish(); m.written.Before(began.Add(2 * holdFor)) {
		t.Error("the wait for the rest of the secret began before the flush had ended")
	}
}

func TestWhatIsHeldBackSaysNothingOfTheSecret(t *testing.T) {
	for _, guess := range []string{"sk-h", "sk-x"} {
		out := httptest.NewRecorder()
		m := newMasker(out, []string{secret})
		m.timer = time.AfterFunc(0, func() {})
		if _, _ = m.Write([]byte("line\n" + guess)); out.Body.String() != "line\n" {
			t.Errorf("of %q it wrote %q", guess, out.Body)
		}
	}
}

func TestSecretsAreReadAsSavedAndOnlyFromRoot(t *testing.T) {
	where.Root(t)
	write := func(content string) func(string) error {
		return func(file string) error { return os.WriteFile(file, []byte(content), 0o600) }
	}
	linked := func(file string) error { // as the kubelet lays a Secret out
		dir := strings.TrimSuffix(file, "secret")
		return errors.Join(os.Mkdir(dir+"..1", 0o755), write(secret)(dir+"..1/secret"), os.Symlink(dir+"..1/../..1", dir+"..data"), os.Symlink("..data/secret", file))
	}
	for i, c := range []struct {
		make func(string) error
		want string
	}{
		{write("\ufeff " + secret + "\r\n\n"), ""}, {write(`"Bearer ` + secret + `"`), ""}, {linked, ""},
		{write("\xff\xfe" + strings.Join(strings.Split(secret, ""), "\x00") + "\x00"), ""},
		{write("\n"), "empty"}, {write(secret + "\n" + secret), "one line"}, {write("“" + secret), "not ASCII"}, {write(strings.Repeat(secret, 1000)), "16 KiB"},
		{func(string) error { return nil }, "no such file"},
		{func(file string) error { return syscall.Mkfifo(file, 0o600) }, "not a regular file"},
		{func(file string) error { return os.Symlink("secret", file) }, "too many levels"},
		{func(file string) error { return errors.Join(write(secret)(file), os.Chown(file, 1, 0)) }, "others than root"},
		{func(file string) error { return errors.Join(write(secret)(file), os.Chmod(file, 0o620)) }, "others than root"},
		{func(file string) error { return errors.Join(linked(file), os.Lchown(file, 1, 0)) }, "is not root's"},
	} {
		dir := t.TempDir()
		own := credential("", dir)
		own.Prefix = "Bearer "
		must(t, c.make(own.Secret.File))
		got, _, err := secretOf(&own, new(Settings))
		if text := fmt.Sprint(err); c.want == "" && (err != nil || got != secret) || !strings.Contains(text, c.want) || strings.Contains(text, "hunter") {
			t.Errorf("case %d: got %v, want %q", i, err, c.want)
		}
		if _, err := Vet(&own, &Settings{Writable: []string{dir}}); err == nil || !strings.Contains(err.Error(), "the task can write") {
			t.Errorf("case %d in the task's own folder: %v", i, err)
		}
	}
}

func TestProxiesAreKeptOutOfTheWay(t *testing.T) {
	spec, env := &policy.Spec{Credentials: []policy.Credential{credential("https://b.test", "")}}, []string{"KEY=real", "HTTP_PROXY=p", "no_proxy=a.test,127.0.0.1"}
	spec.Egress.Allow = []policy.Rule{{To: []policy.Destination{{Name: "*.c.test"}}, Requests: []string{}}, {To: []policy.Destination{{Name: "plain.test"}}}}
	got := Environ(Setup(spec, map[string]string{"KEY": "token"}, "/trust", env), env)
	const around = "=a.test,127.0.0.1,169.254.77.77,.c.test,b.test"
	for _, want := range []string{"HTTP_PROXY=p", "KEY=token", "NO_PROXY" + around, "no_proxy" + around} {
		if !slices.Contains(got, want) || slices.Contains(got, "KEY=real") {
			t.Errorf("want %s in %q", want, got)
		}
	}
}

// Nothing passes without the token, and what passes stays in its folder and keeps no key.
func FuzzJudge(f *testing.F) {
	token := tokenOf(seed, "m")
	for _, request := range []string{
		"GET /m/v1/a?b=c&key=%s HTTP/1.1\r\nHost: localhost:977\r\n\r\n", "PUT /m/v1/%%2e HTTP/1.0\r\nHost: 127.0.0.1:977\r\nAuthorization: Bearer %s\r\nX_api_key: a\r\n\r\n",
	} {
		f.Add(fmt.Sprintf(request, token))
	}
	g := &Gateway{task: listening(nil)}
	now := g.rulesOf(settingsOf(f, credential("https://a.test", "")))
	f.Fuzz(func(t *testing.T, request string) {
		x := &exchange{conn: &conn{gateway: g}}
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(request)))
		if err != nil || x.judge(r, now) != nil {
			return
		}
		dropUnsafe(r.Header, "x-api-key")
		query, _ := url.ParseQuery(x.query)
		if !strings.Contains(request, token) && !strings.Contains(strings.ToLower(request), "basic") || !strings.HasPrefix(x.request.Path, "/v1/") || strings.Contains(x.request.Path, "/../") ||
			query.Has("key") || query.Has("_method") || r.Header.Get("Authorization")+r.Header.Get("X-Api-Key")+r.Header.Get("X_api_key")+r.Header.Get("Cookie") != "" {
			t.Fatalf("%q passed as %q ? %q with %v", request, x.request.Path, x.query, r.Header)
		}
	})
}

// An upstream may echo a task's text into these headers.
func FuzzAnswerHeader(f *testing.F) {
	f.Add("//a.test/x?y", "<https://a.test:443/>; rel=next, <b", secret)
	upstream, _ := url.Parse("https://a.test/v1/")
	x := &exchange{route: &route{credential: new(credential("https://a.test", ""))}, to: endpoint{"a.test", 443}}
	f.Fuzz(func(t *testing.T, location, link, other string) {
		out := httptest.NewRecorder()
		maps.Copy(out.Header(), http.Header{"Location": {location}, "Link": {link}, "Other": {other + secret}})
		x.leadBack(out.Header(), upstream, "gateway")
		if newMasker(out, []string{secret}).WriteHeader(http.StatusFound); strings.Contains(fmt.Sprint(out.Header()), secret) {
			t.Fatal(out.Header())
		}
	})
}

// At a host's own name, what passes is a read below its folder or bears the token, and has one reading.
func FuzzJudgeAtHost(f *testing.F) {
	token := tokenOf(seed, "m")
	for _, request := range []string{
		"GET /simple/a?b=c HTTP/1.1\r\nHost: a.test\r\nX_Other: %s\r\n\r\n", "PUT /v1/a HTTP/1.1\r\nHost: A.test.:443\r\nX-Api-Key: %s\r\nContent-Length: 1\r\n\r\na",
		"GET /simple/@a%%2fb HTTP/1.1\r\nHost: a.test\r\nUpgrade: h2c\r\nX-Http-Method: %s\r\n\r\n",
	} {
		f.Add(fmt.Sprintf(request, token))
	}
	g := &Gateway{task: listening(nil)}
	now := g.rulesOf(settingsOf(f, credential("https://a.test", ""), policy.Rule{To: []policy.Destination{{Name: "a.test"}}, Requests: []string{"GET /simple/*"}}))
	f.Fuzz(func(t *testing.T, request string) {
		x := &exchange{conn: &conn{gateway: g, name: "a.test", Caller: Caller{Asked: netip.AddrPortFrom(now.Addresses.ByKey["a.test"], 443)}}}
		x.conn.heads.note([]byte(request), 0, DefaultLimits.HeaderBytes)
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(request)))
		if err != nil || x.judge(r, now) != nil {
			return
		}
		decoded, _ := url.PathUnescape(x.request.Path)
		isRead := (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength == 0 && strings.HasPrefix(path.Clean(decoded)+"/", "/simple/") && r.Header.Get("Authorization") == ""
		if x.to != (endpoint{"a.test", 443}) || r.Header.Get("X-Http-Method-Override") != "" || x.request.Method == policy.WebSocket ||
			x.credential() == nil && !isRead || x.credential() != nil && !strings.HasPrefix(path.Clean(decoded)+"/", "/v1/") {
			t.Fatalf("%q passed as %+v", request, x.request)
		}
	})
}

func TestASeedAlwaysGivesTheSameCA(t *testing.T) {
	own, leaves := AuthorityOf(seed), &leaves{authority: func() *Authority { return AuthorityOf(seed) }}
	if !bytes.Equal(own.PEM(), AuthorityOf(seed).PEM()) {
		t.Error("a restart would change it")
	}
	leaf, err := leaves.get("a.test")
	must(t, err)
	parsed, err := x509.ParseCertificate(leaf.Certificate[0])
	must(t, err)
	for a, want := range map[*Authority]bool{own: true, AuthorityOf("another"): false} {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(a.PEM())
		if _, err := parsed.Verify(x509.VerifyOptions{Roots: roots, DNSName: "a.test"}); (err == nil) != want {
			t.Errorf("under %s: %v", a.certificate.Subject, err)
		}
	}
}
