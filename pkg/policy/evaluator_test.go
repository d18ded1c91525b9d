package policy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/event"
)

func evaluator(t *testing.T, egress string) *Evaluator {
	t.Helper()
	ev, err := NewEvaluator(mustParse(t, "spec: {egress: "+egress+"}"), []netip.Addr{netip.MustParseAddr("198.51.100.53")})
	if err != nil {
		t.Fatal(err)
	}
	return ev
}

func TestCheck(t *testing.T) {
	const wide = `{allow: [{to: [0.0.0.0/0, "::/0", "*"], ports: [any], protocol: any, private: true}]}`
	for _, c := range []struct {
		egress, name, addr string
		port               uint16
		protocol           Protocol
		want               string
	}{
		{"null", "ok.test", "", 443, TCP, "not-allowed"},
		{"{allow: null}", "", "198.51.100.7", 443, TCP, "not-allowed"},
		{"{allow: []}", "", "198.51.100.7", 443, TCP, "not-allowed"},
		{"{allow: [{to: []}]}", "", "198.51.100.7", 443, TCP, "not-allowed"},
		{"{allow: ok.test}", "ok.test", "198.51.100.7", 443, TCP, "name-rule tls"},
		{"{allow: ok.test}", "ok.test", "", 80, TCP, "not-allowed"},
		{"{allow: ok.test}", "ok.test", "", 443, UDP, "quic"},
		{"{allow: ok.test}", "notok.test", "", 443, TCP, "not-allowed"},
		{"{allow: ok.test}", "ok.test.other.test", "", 443, TCP, "not-allowed"},
		{"{allow: ok.test}", "a.ok.test", "", 443, TCP, "not-allowed"},
		{"{allow: ok.test}", "ok.test", "127.0.0.1", 443, TCP, "private-address"},
		{"{allow: ok.test}", "ok.test", "100.64.0.1", 443, TCP, "private-address"},
		{"{allow: ok.test}", "ok.test", "::ffff:10.0.0.1", 443, TCP, "private-address"},
		{"{allow: ok.test}", "ok.test", "64:ff9b::10.0.0.1", 443, TCP, "private-address"},
		{"{allow: ok.test}", "ok.test", "0.0.0.0", 443, TCP, "private-address"},
		{"{allow: {to: ok.test, private: true}}", "ok.test", "fd00::1", 443, TCP, "name-rule tls"},
		{"{allow: ok.test:80}", "ok.test", "", 80, TCP, "name-rule http"},
		{"{allow: ok.test:22}", "ok.test", "", 22, TCP, "name-rule"},
		{"{allow: {to: ok.test:8443, verify: tls}}", "ok.test", "", 8443, TCP, "name-rule tls"},
		{"{allow: {to: ok.test, verify: none}}", "ok.test", "", 443, TCP, "name-rule"},
		{"{allow: {to: ok.test, protocol: any}}", "ok.test", "", 443, UDP, "quic"},
		{`{allow: "*.ok.test"}`, "a.b.ok.test", "", 443, TCP, "name-rule tls"},
		{`{allow: "*.ok.test"}`, "ok.test", "", 443, TCP, "not-allowed"},
		{`{allow: {to: "*.ok.test", depth: 1}}`, "a.b.ok.test", "", 443, TCP, "not-allowed"},
		{`{allow: "*", deny: BAD.test.}`, "bad.test", "", 443, TCP, "deny-rule"},
		{"{allow: ok.test, deny: 198.51.100.0/24}", "ok.test", "198.51.100.7", 443, TCP, "deny-rule"},
		{"{allow: {preset: github}}", "api.github.com", "", 443, TCP, "name-rule tls"},
		{"{allow: 198.51.100.0/24}", "", "::ffff:198.51.100.7", 443, TCP, "address-rule"},
		{"{allow: 198.51.100.0/24}", "", "198.51.100.7", 443, UDP, "not-allowed"},
		{`{allow: "::/0"}`, "", "198.51.100.7", 443, TCP, "not-allowed"},
		{"{allow: 0.0.0.0/0, deny: 127.0.0.0/8}", "", "0.0.0.0", 443, TCP, "deny-rule"},
		{"{}", "", "198.51.100.53", 53, UDP, "resolver"},
		{"{}", "", "198.51.100.53", 853, TCP, "not-allowed"},
		{"{resolvers: 203.0.113.53}", "", "198.51.100.53", 53, UDP, "not-resolver"},
		{wide, "", "203.0.113.53", 53, TCP, "not-resolver"},
		{wide, "ok.test", "169.254.169.254", 80, TCP, "metadata-address"},
		{wide, "", "::ffff:169.254.169.254", 80, TCP, "metadata-address"},
		{wide, "", "64:ff9b::169.254.169.254", 80, TCP, "metadata-address"},
		{wide, "", "fd00:ec2::254", 80, TCP, "metadata-address"},
		{"{allow: 169.254.169.254:80}", "", "169.254.169.254", 80, TCP, "address-rule"},
		{wide, "", "198.51.100.7", 0, "icmp", "protocol"},
	} {
		addr, _ := netip.ParseAddr(c.addr)
		d := evaluator(t, c.egress).Check(Flow{Name: c.name, Addr: addr, Port: c.port, Protocol: c.protocol})
		got := string(d.Reason)
		if d.TLS {
			got += " tls"
		}
		if d.HTTP {
			got += " http"
		}
		allowed := strings.HasPrefix(c.want, "name-rule") || c.want == "address-rule" || c.want == "resolver"
		if got != c.want || d.Allowed != allowed {
			t.Errorf("%+v: got %q, allowed %v", c, got, d.Allowed)
		}
	}
}

func TestCheckQuestion(t *testing.T) {
	ev := evaluator(t, `{allow: ["*.ok.test", db.test:5432], deny: [bad.ok.test, a.ok.test:22, b.ok.test:443]}`)
	for name, want := range map[string]event.Reason{
		"a.ok.test":   event.ReasonNameRule,
		"db.test":     event.ReasonNameRule,
		"bad.ok.test": event.ReasonDenyRule,
		"b.ok.test":   event.ReasonDenyRule,
		"ok.test":     event.ReasonNotAllowed,
		"":            event.ReasonNotAllowed,
	} {
		if d := ev.CheckQuestion(name); d.Reason != want || d.Allowed != (want == event.ReasonNameRule) {
			t.Errorf("%q: got %+v, want %s", name, d, want)
		}
	}
}

func TestEvaluatorChecksPoliciesBuiltInGo(t *testing.T) {
	p := New("p")
	p.Spec.Egress.Deny = []Rule{{To: []Destination{{Name: "BAD.test."}}}}
	ev, err := NewEvaluator(p, nil)
	if err != nil || ev.CheckQuestion("bad.test").Reason != event.ReasonDenyRule {
		t.Errorf("a name was not made canonical: %v", err)
	}
	p.Spec.Egress.Deny[0].Preset = "nothing"
	if _, err := NewEvaluator(p, nil); err == nil {
		t.Error("an unknown preset was accepted")
	}
}

func TestCanonicalNameRefusesHiddenBytes(t *testing.T) {
	for _, name := range []string{`other\.ok.test`, "ok.test\x00.other.test", "a..test", "", ".", "a b.test", "\u212a.test", "*.ok.test"} {
		if got, err := CanonicalName(name); err == nil {
			t.Errorf("%q became %q", name, got)
		}
	}
}
