package policy

import (
	"net/netip"
	"net/url"
	"path"
	"reflect"
	"strings"
	"testing"
)

const needed = "name: m, secret: /s, env: {url: U, token: T}, "

func withCredential(fields string) string { return "spec: {credentials: {" + fields + "}}" }

func TestCredentialsAreReadLeniently(t *testing.T) {
	want := mustParse(t, withCredential(`name: m, upstream: "https://api.test/v1", header: authorization, prefix: "Bearer ", secret: {file: /s}, env: {url: U, token: T}, allow: ["GET,POST /v1/a/*"]`))
	for _, fields := range []string{
		`upstream: API.test./v1/, allow: "get, post   /v1/a/**"`,
		`upstream: "HTTPS://api.test:443//v1", header: "Authorization:", prefix: Bearer, allow: ["GET|POST /v1/%61/*", null, "GET POST /v1//a/*"]`,
	} {
		got := mustParse(t, withCredential(needed+fields))
		if again, err := got.Canonical(); err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(again, want) {
			t.Errorf("%s: got %+v, %v", fields, got.Spec.Credentials, err)
		}
	}
}

func TestBadCredentialsNameTheirCause(t *testing.T) {
	for fields, want := range map[string]string{
		needed + "upstream: http://a.test":                               "only over TLS",
		needed + "upstream: 'https://me:hunter2@a.test'":                 "no user",
		needed + "upstream: '*.a.test'":                                  "many hosts",
		needed + "upstream: a.test/v1, allow: POST /messages":            "not below",
		needed + "upstream: a.test, allow: /v1":                          "not a method and a path",
		needed + "upstream: a.test, allow: 'GET /a?b=c'":                 "query",
		needed + "upstream: a.test, allow: 'GET /a/{id}'":                "placeholder",
		needed + "upstream: a.test, allow: 'GET /a/../b'":                ".. segment",
		needed + "upstream: a.test, allow: 'GET /**/b'":                  "before its end",
		needed + "upstream: a.test, allow: PSOT /":                       `did you mean "POST"`,
		needed + "upstream: a.test, header: host":                        "can carry a secret",
		needed + "upstream: a.test, header: 'a: Bearer hunter2'":         "can carry a secret",
		needed + "upstream: a.test, username: me, header: x":             "Basic",
		"name: m, upstream: a.test, secret: hunter2":                     "never holds the secret",
		"name: m, upstream: a.test, secret: /s":                          "needs name",
		"name: m, upstream: a.test, secret: /s, env: {url: U, token: U}": "used twice",
	} {
		if _, _, err := Parse("p", []byte(withCredential(fields))); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

func TestAnUpstreamIsDeniedUnderAnyName(t *testing.T) {
	p, warnings, err := Parse("p", []byte(`spec: {egress: {allow: [{to: ["*", api.test, 203.0.113.0/24], ports: any}]}, credentials: [
  {`+needed+`upstream: api.test, allow: GET /}, {name: n, secret: /s, env: {url: V, token: W}, upstream: "203.0.113.9:8443", allow: GET /}]}`))
	if err != nil || !strings.Contains(warnings[len(warnings)-1].Message, "with any key") {
		t.Fatal(warnings, err)
	}
	ev, _ := NewEvaluator(p[0], nil)
	own := netip.MustParseAddr("203.0.113.9")
	for flow, want := range map[Flow]bool{
		{Name: "api.test", Port: 443}: false, {Name: "api.test", Port: 22}: false, {Name: "a.api.test", Port: 443}: true,
		{Name: "alias.test", Addr: own, Port: 8443}: false, {Addr: own, Port: 443}: true,
	} {
		if flow.Protocol = TCP; ev.Check(flow).Allowed != want {
			t.Errorf("%+v should be %v", flow, want)
		}
	}
}

func TestRequestsAreJudgedByTheirNormalPath(t *testing.T) {
	c := mustParse(t, withCredential(needed+`upstream: a.test, allow: ["POST /v1/messages", "GET /v1/models/*:count", "GET /repos/*/issues", "* /files/*", "GET /@me%2fpkg"]`)).Spec.Credentials[0]
	for want, requests := range map[bool][]string{
		true: {
			"POST /v1/messages", "POST //v1///%6dessages", "HEAD /v1/models/a%3Acount", "GET /repos/a.b/issues", "PUT /files/", "DELETE /files/a/b%2Fc;d", "GET /%40me%2Fpkg", "GET /files/é...",
		},
		false: {
			"GET /v1/messages", "post /v1/messages", "POST /v1/messages/", "POST /V1/messages", "POST /v1%2Fmessages", "POST /v1/messages;a", "POST /v1/messages%20", "TRACE /files/a",
			"GET /files", "GET /filesx/a", "GET /repos//issues", "GET /repos/a/b/issues", "GET /repos/a%2Fb/issues", "GET /repos/a%3F/issues", "GET /v1/models/a;:count", "GET /@me/pkg",
			"GET /files/../admin", "GET /files/%2e%2E/admin", "GET /files/.%2e%2fadmin", `GET /files/..\admin`, "GET /files/..;/admin", "GET /files/%252e%252e/admin", "GET /files/%u002e./admin",
			"GET /files/%25%32%65", "GET /files/%c0%ae%c0%ae/admin", "GET /files/．．/admin", "GET /files/..%20/admin", "GET /files/./a", "GET /files/a%00", "GET /files/%zz", "GET files/a",
		},
	} {
		for _, request := range requests {
			method, escaped, _ := strings.Cut(request, " ")
			if normal, err := NormalPath(escaped); (err == nil && c.Allows(method, normal)) != want {
				t.Errorf("%s (%q, %v) should be %v", request, normal, err, want)
			}
		}
	}
}

// Whatever a server decodes or cleans, an allowed path stays in its folder, and is sent as it was judged.
func FuzzNormalPath(f *testing.F) {
	for _, seed := range []string{"/files/a%2Fb", "/files/%2e%2e/x", "//files/é%25", "/files/..%5c", "/files/a#b"} {
		f.Add(seed)
	}
	c := Credential{Upstream: "https://a.test", Allow: []string{"GET /files/*"}}
	f.Fuzz(func(t *testing.T, escaped string) {
		normal, err := NormalPath(escaped)
		if err != nil {
			return
		}
		u, err := url.Parse(c.Upstream + normal)
		if again, _ := NormalPath(normal); err != nil || again != normal || u.RequestURI() != normal {
			t.Fatalf("%q became %q, then %q and %v (%v)", escaped, normal, again, u, err)
		}
		for read, n := normal, 0; c.Allows("GET", normal) && n < 3; read, n = unescape(read), n+1 {
			if cleaned := path.Clean(strings.ReplaceAll(read, `\`, "/")); read != "" && !strings.HasPrefix(cleaned+"/", "/files/") {
				t.Fatalf("%q can be read as %q", normal, cleaned)
			}
		}
	})
}
