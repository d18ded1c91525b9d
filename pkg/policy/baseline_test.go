package policy

import (
	"net/netip"
	"strings"
	"testing"
)

func boundOf(t *testing.T, spec string) *Bound {
	t.Helper()
	f, err := ParseFile("org.yaml", []byte("spec: "+spec+"\nkind: SandboxBaseline"))
	if err != nil {
		t.Fatal(err)
	}
	b, err := f.Baselines[0].Canonical()
	if err != nil {
		t.Fatal(err)
	}
	return NewBound(b)
}

func TestBadBaselines(t *testing.T) {
	for spec, want := range map[string]string{
		"{within: }":                             "lists nothing",
		"{within: [{to: a.test, requests: []}]}": "no \"requests\"",
		"{egress: {deny: [a.test]}}":             "unknown field",
		"{deny: [{to: a.test, private: true}]}":  "mean nothing",
		"":                                       "has no spec",
		"{ttl: 8}":                               "no unit",
		"{selector: {pod: {}}}":                  "pods",
		"{defaultPolicy: ../x, mode: enforcing }": "cannot name",
	} {
		if _, err := ParseFile("b", []byte("kind: SandboxBaseline\nspec: "+spec)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", spec, err)
		}
	}
	if _, _, err := Parse("b", []byte("kind: SandboxBaseline\nspec: {}")); err == nil {
		t.Error("a baseline passed for a policy")
	}
}

func TestWhatABaselineForbids(t *testing.T) {
	ev, _ := NewEvaluator(New("p"), nil)
	private := netip.MustParseAddr("10.0.0.1")
	for _, c := range []struct {
		spec    string
		flow    Flow
		forbids bool
	}{
		{"{selector: {}}", Flow{Name: "a.test"}, false},
		{"{within: []}", Flow{Name: "a.test"}, true},
		{"{deny: [a.test:22]}", Flow{Name: "a.test"}, false},
		{"{deny: [a.test:22]}", Flow{Name: "a.test", Port: 22}, true},
		{"{deny: [10.0.0.0/8]}", Flow{Name: "a.test", Addr: private, Port: 443}, true},
		{"{within: ['*.test']}", Flow{Name: "a.test", Port: 443}, false},
		{"{within: ['*.test']}", Flow{Name: "a.test", Port: 80}, true},
		{"{within: ['*.test']}", Flow{Name: "a.test", Addr: private, Port: 443}, true},
		{"{within: [10.0.0.0/8]}", Flow{Addr: private, Port: 443}, false},
	} {
		c.flow.Protocol = TCP
		if got := ev.Under([]*Bound{boundOf(t, c.spec)}, nil).Forbids(c.flow); (got == "org") != c.forbids {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAPolicysOwnResolverIsHeldToABaseline(t *testing.T) {
	p, nodes := New("p"), []netip.Addr{netip.MustParseAddr("10.0.0.2")}
	p.Spec.Egress.Resolvers = []netip.Addr{netip.MustParseAddr("192.0.2.53")}
	ev, _ := NewEvaluator(p, nodes)
	for spec, want := range map[string]string{
		"{ttl: 1h}": "192.0.2.53", "{within: [192.0.2.0/24]}": "192.0.2.53", "{within: [a.test]}": "10.0.0.2", "{deny: [0.0.0.0/0]}": "10.0.0.2",
	} {
		if got := ev.Under([]*Bound{boundOf(t, spec)}, nodes).Resolvers(); len(got) != 1 || got[0].String() != want {
			t.Errorf("%s: got %v", spec, got)
		}
	}
}
