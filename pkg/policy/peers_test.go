package policy

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

func TestProxiesAndCallersAsPeopleWriteThem(t *testing.T) {
	want := mustParse(t, header+`  {egress: {proxies: ["proxy.test:3128", "[2001:db8::1]:80"]}, ingress: {from: [192.0.2.0/24, 198.51.100.7/32]}}`)
	got := mustParse(t, header+`  {egress: {proxies: ["HTTP://Proxy.Test.:3128/", proxy.test:3128, "http://[2001:db8::1]"]}, ingress: {from: [192.0.2.0/24, "::ffff:198.51.100.7", 198.51.100.7]}}`)
	if again, err := got.Canonical(); !reflect.DeepEqual(got, want) || err != nil || again.Digest() != want.Digest() {
		t.Errorf("got %+v (%v), want %+v", got.Spec, err, want.Spec)
	}
}

func TestEmptyListOfCallersIsNobody(t *testing.T) {
	caller := netip.MustParsePrefix("192.0.2.1/32")
	for ingress, want := range map[string]bool{
		"": true, "{}": true, "{from: 192.0.2.0/24}": true, "{from: []}": false, "{from: }": false, `{from: ["::/0"]}`: false,
	} {
		ev, err := NewEvaluator(mustParse(t, header+"  ingress: "+ingress+"\n"), nil)
		if err != nil || ev.CheckCallers(caller).Allowed != want {
			t.Errorf("%q: want %v (%v)", ingress, want, err)
		}
	}
}

func TestBadProxiesAndCallers(t *testing.T) {
	for field, want := range map[string]string{
		"egress: {proxies: proxy.test}":               "needs one port",
		"egress: {proxies: proxy.test:53}":            "other than 53",
		`egress: {proxies: "*.proxy.test:3128"}`:      "many hosts",
		"egress: {proxies: 192.0.2.0/24:3128}":        "many hosts",
		"egress: {proxies: https://proxy.test:3128}":  "plain HTTP",
		"egress: {proxies: socks5://proxy.test:1080}": "plain HTTP",
		"egress: {proxies: http://me:pw@p.test:3128}": "no user name",
		"ingress: {from: caller.test}":                "is a name",
		"ingress: {from: 192.0.2.1:80}":               "no port",
		"ingress: {form: [192.0.2.1]}":                `did you mean "from"?`,
	} {
		if _, _, err := Parse("p.yaml", []byte(header+"  "+field+"\n")); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "me:pw") {
			t.Errorf("%s: got %v, want %q", field, err, want)
		}
	}
}

func TestProxyIsJudgedEvenUnderAWiderRule(t *testing.T) {
	ev, err := NewEvaluator(mustParse(t, header+`  egress: {allow: {to: [192.0.2.0/24, "*.test"], ports: any}, proxies: [192.0.2.1:3128, p.test:3128]}`), nil)
	for _, flow := range []Flow{{Addr: netip.MustParseAddr("192.0.2.1")}, {Name: "p.test"}} {
		flow.Port, flow.Protocol = 3128, TCP
		if d := ev.Check(flow); err != nil || !d.Allowed || !d.Proxy {
			t.Errorf("%v: got %+v, %v", flow, d, err)
		}
	}
}
