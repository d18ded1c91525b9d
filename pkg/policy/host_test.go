package policy

import (
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"strings"
	"testing"
)

func evaluatorOf(t *testing.T, spec string) *Evaluator {
	t.Helper()
	ev, err := NewEvaluator(mustParse(t, "spec: "+spec), nil)
	if err != nil {
		t.Fatal(err)
	}
	return ev
}

func TestOnlyARuleForItsOwnNameWidensAHost(t *testing.T) {
	ev := evaluatorOf(t, `{egress: {deny: ["shut.a.test:443"], allow: [
	  {to: ["*"], ports: any}, {preset: github, ports: any}, {to: ["*.a.test"], requests: [GET /wild/*]},
	  {to: [own.a.test], requests: [GET /own/*]}, open.a.test, "ssh.a.test:22", "own.a.test:2222",
	  {to: [twice.test], requests: [POST /a]}, twice.test, {to: [none.test], requests: }, git.test]},
	  credentials: [{name: a, upstream: github.com, env: {token: A}, allow: GET /}, {name: b, upstream: git.test, env: {token: B}, allow: GET /}]}`)
	for request, want := range map[string]string{
		"x.a.test 443 GET /wild/a": "allowed", "x.a.test 443 GET /own/a": "refused", "x.a.test 22": "closed", "shut.a.test 443": "closed",
		"own.a.test 443 GET /own/a": "allowed", "own.a.test 443 GET /wild/a": "refused", "own.a.test 2222": "passed", "own.a.test 80": "closed",
		"open.a.test 443": "direct", "other.test 443": "direct", "ssh.a.test 22": "passed", "ssh.a.test 443 GET /wild/a": "allowed",
		"twice.test 443 POST /a": "allowed", "twice.test 443 GET /b": "allowed", "twice.test 443 POST /b": "refused", "none.test 443 GET /": "refused",
		"github.com 443 GET /a": "refused", "github.com 22": "closed",
		"git.test 443 HEAD /a": "allowed", "git.test 443 POST /a/git-upload-pack": "allowed", "git.test 443 POST /a/git-receive-pack": "refused",
	} {
		var flow Flow
		var r Request
		_, _ = fmt.Sscan(request, &flow.Name, &flow.Port, &r.Method, &r.Path)
		flow.Protocol = TCP
		host, isHost := ev.Host(flow.Name)
		s, got := host.On(flow.Port), "refused"
		switch {
		case !isHost:
			got = "direct"
		case !s.Allowed:
			got = "closed"
		case !s.Gateway:
			got = "passed"
		case s.Takes(r):
			got = "allowed"
		}
		if got != want || ev.Check(flow).Allowed == isHost || ev.CheckQuestion(flow.Name).Gateway != isHost {
			t.Errorf("%s: got %s, want %s", request, got, want)
		}
	}
}

func TestWhatTheGatewayDialsObeysTheRules(t *testing.T) {
	ev := evaluatorOf(t, `{egress: {deny: [203.0.113.0/25, 10.9.0.0/16], allow: [10.0.0.0/8, 169.254.0.0/16, 169.254.170.2]}}`)
	for to, want := range map[string]string{
		"203.0.113.200:443": "name-rule name-rule", "203.0.113.1:443": "deny-rule deny-rule", "[::ffff:203.0.113.1]:443": "deny-rule deny-rule",
		"10.1.0.1:443": "name-rule name-rule", "10.1.0.1:8443": "private-address name-rule", "10.9.0.1:443": "deny-rule deny-rule",
		"127.0.0.1:443": "private-address name-rule", "0.0.0.0:443": "private-address name-rule", "[64:ff9b::c0a8:1]:443": "private-address name-rule",
		"169.254.169.254:443": "metadata-address metadata-address", "[fd00:ec2::254]:80": "metadata-address metadata-address",
		"168.63.129.16:80": "metadata-address metadata-address", "169.254.170.2:443": "name-rule name-rule", "203.0.113.200:53": "not-resolver not-resolver",
	} {
		addr := netip.MustParseAddrPort(to)
		if got := fmt.Sprint(ev.CheckUpstream(addr, false).Reason, " ", ev.CheckUpstream(addr, true).Reason); got != want {
			t.Errorf("%s: got %s, want %s", to, got, want)
		}
	}
}

func TestBadRequestRulesNameTheirCause(t *testing.T) {
	var many []string
	for i := range MaxHosts + 1 {
		many = append(many, fmt.Sprintf("h%d.test", i))
	}
	const lent = "credentials: {name: a, upstream: a.test, env: {token: A}, allow: GET /, "
	for spec, want := range map[string]string{
		`egress: {deny: {to: a.test, requests: GET /}}`:                          "takes no",
		`egress: {allow: {to: 203.0.113.1, requests: GET /}}`:                    "need a name",
		`egress: {allow: {to: a.test, verify: none, requests: GET /}}`:           "over TCP",
		`egress: {allow: [a.test, {requests: GET /}]}`:                           "no destination",
		`egress: {allow: {to: [` + strings.Join(many, ",") + `], requests: []}}`: "limit of 250",
		lent + `git: {push: main}}`:                                              `write "refs/heads/main"`,
		lent + `git: {push: [!refs/heads/main ]}}`:                               "inside the quotes",
		lent + `github: {repositories: shop}}`:                                   "acme/shop",
		`credentials: {name: a, upstream: 203.0.113.1, env: {token: A}}`:         "add env.url",
	} {
		if _, _, err := Parse("p", []byte("spec: {"+spec+"}")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want %q", spec, err, want)
		}
	}
	if c := mustParse(t, "spec: {"+lent+"git: , github: }}").Spec.Credentials[0]; c.Git == nil || c.Git.MayPush("refs/heads/a") || c.GitHub == nil {
		t.Error("a limit that is left empty has lapsed")
	}
}

// What a rule allows stays below its folder however a server decodes it, and the rule that is suggested allows the request.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{"/simple/a%2Fb", "/simple/@a%2fb/c", "/simple/a*b", "/simple/%EF%BC%8F", "/simple/a/.b", "/simple/a%5c"} {
		f.Add("GET", seed)
	}
	f.Fuzz(func(t *testing.T, method, escaped string) {
		normal, err := NormalPath(escaped)
		if slow, _ := NormalPath("/%41" + escaped); err != nil {
			return
		} else if isPlain(escaped) && slow != "/A"+normal {
			t.Fatalf("%q is taken as plain, and is %q", escaped, slow)
		}
		r := Request{Method: method, Path: normal}
		if rule := r.Rule(); rule != "" && (Request{Method: method, Path: normal + "x"}).Matches([]string{rule}) {
			t.Fatalf("%q allows more than %+v", rule, r)
		}
		decoded, _ := url.PathUnescape(normal)
		if !r.Matches([]string{"GET /simple/*"}) {
			return
		} else if method != "GET" && method != "HEAD" || !strings.HasPrefix(path.Clean(decoded)+"/", "/simple/") || strings.Contains(decoded, `\`) ||
			strings.Count(decoded, "/") > strings.Count(normal, "/")+strings.Count(decoded, "/@") {
			t.Fatalf("%+v is allowed", r)
		}
	})
}

func TestAPresetKeepsItsRequestsAndAnAddressIsNoHost(t *testing.T) {
	ev := evaluatorOf(t, `{egress: {allow: [{preset: github, requests: POST /a}, github.com, {to: "*", requests: GET /*}]}}`)
	host, _ := ev.Host("github.com")
	if s := host.On(443); !s.Gateway || !s.Takes(Request{Method: "POST", Path: "/a"}) || s.Takes(Request{Method: "POST", Path: "/b"}) {
		t.Errorf("got %+v", s)
	}
	for name, want := range map[string]bool{"a.test": true, "169.254.169.254": false, "2130706433": false, "0x7f.1": false} {
		if _, is := ev.Host(name); is != want {
			t.Errorf("%s should be %v", name, want)
		}
	}
}
