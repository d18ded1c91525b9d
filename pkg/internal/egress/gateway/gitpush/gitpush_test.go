package gitpush

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/go-git/go-git/v5/plumbing/protocol/packp"

	"github.com/seamwall/seamwall/pkg/policy"
)

var (
	none, one = strings.Repeat("0", 40), strings.Repeat("a", 40)
	rules     = &policy.Git{Push: []string{"refs/heads/agent/*", "!refs/heads/agent/kept"}}
)

func body(lines ...string) (framed string) {
	for _, line := range lines {
		framed += fmt.Sprintf("%04x%s", len(line)+4, line)
	}
	return framed + "0000PACK"
}

func TestEveryCommandIsJudged(t *testing.T) {
	first := none + " " + one + " refs/heads/agent/a\x00 report-status side-band-64k"
	for sent, want := range map[string]string{
		body():      "",
		body(first): "",
		body("shallow "+one+"\n", first, one+" "+one+" refs/heads/agent/b/c\n"):                  "",
		body(strings.Repeat("0", 64) + " " + strings.Repeat("b", 64) + " refs/heads/agent/a"):    "",
		body(strings.Repeat("b", 64) + " " + strings.Repeat("0", 64) + " refs/heads/agent/a"):    "delete: true",
		body(first, one+" "+none+" refs/heads/agent/b"):                                          "delete: true",
		body(first, one+" "+one+" refs/heads/main"):                                              "does not allow",
		body(first, one+" "+one+" refs/heads/main\x00refs/heads/agent/a"):                        "does not allow",
		body(first, one+" "+one+" refs/heads/agent/KEPT"):                                        "but not refs/heads/agent/kept",
		body(first + " push-options=1"):                                                          "push options",
		body(first + " push-options"):                                                            "push options",
		body(one + " " + one + " refs/heads/agent/../main"):                                      "malformed",
		body(one + " " + one + " refs/heads/agent/a\n" + one + " " + one + " refs/heads/main"):   "malformed",
		body(one + " " + strings.ToUpper(one) + " refs/heads/agent/a"):                           "malformed",
		body("push-cert\x00report-status"):                                                       "signed",
		"0004" + body(first):                                                                     "malformed",
		"0001" + body(first):                                                                     "malformed",
		strings.TrimSuffix(body(first), "0000PACK"):                                              "malformed",
		strings.Repeat(strings.TrimSuffix(body(first), "0000PACK"), maxCommandBytes/64) + "0000": "limit",
	} {
		in := strings.NewReader(sent)
		p, err := Read(in)
		got := fmt.Sprint(err)
		if err == nil {
			if rest, _ := io.ReadAll(in); string(p.Raw)+string(rest) != sent || string(rest) != "PACK" {
				t.Errorf("%.200q was read as %q and %q", sent, p.Raw, rest)
			}
			got = strings.Join(p.Judge(rules), "")
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%.200q: got %q, want %q", sent, got, want)
		}
	}
}

// Whatever passes, another reader finds only allowed refs in it.
func FuzzRead(f *testing.F) {
	f.Add(body(none+" "+one+" refs/heads/agent/a\x00report-status", one+" "+one+" refs/heads/agent/b"))
	f.Add(body("shallow "+one, one+" "+none+" refs/heads/main\x00report-status side-band-64k"))
	f.Fuzz(func(t *testing.T, sent string) {
		p, err := Read(strings.NewReader(sent))
		if err != nil {
			return
		} else if !strings.HasPrefix(sent, string(p.Raw)) {
			t.Fatalf("%q was read as %q", sent, p.Raw)
		} else if faults := p.Judge(rules); faults != nil {
			if answer := p.Refusal(faults); answer != nil && !bytes.HasSuffix(answer, []byte("0000")) {
				t.Fatalf("the refusal is %q", answer)
			}
			return
		}
		theirs := packp.NewReferenceUpdateRequest()
		if theirs.Decode(strings.NewReader(sent)) != nil {
			return
		}
		for _, c := range theirs.Commands {
			if !strings.HasPrefix(c.Name.String(), "refs/heads/agent/") || c.Action() == packp.Delete {
				t.Fatalf("%q passed, and has %+v", sent, c)
			}
		}
	})
}
