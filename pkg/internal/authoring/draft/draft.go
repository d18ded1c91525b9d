// Package draft puts a policy together for a person to read, with the reason beside each rule.
package draft

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A Draft is a policy in the making. Its texts may be anyone's, and are escaped as they are printed.
type Draft struct {
	Name    string
	About   string
	Callers []netip.Prefix // nil for anyone
	// Findings are what was left out and needs a person's decision. Remarks need none.
	Findings, Remarks []string

	allow, deny, proxies list
	sockets              []string // each a line of the list
	said                 map[string]bool
}

// maxNotes bounds each of Findings and Remarks.
const maxNotes = 200

// A list holds rules in the order of their first mention.
type list struct {
	rules  []*rule
	byForm map[string]*rule
}

type rule struct {
	policy.Rule
	why map[policy.Destination][]string // a preset's is under the zero destination
}

func (l *list) add(given policy.Rule, why string) {
	to := given.To
	given.To = nil
	form := fmt.Sprint(given, given.Requests == nil)
	if given.Requests != nil { // so that a request which is added for one host opens no other
		form += fmt.Sprint(to)
	}
	r := l.byForm[form]
	if r == nil {
		if r = (&rule{given, map[policy.Destination][]string{}}); l.byForm == nil {
			l.byForm = map[string]*rule{}
		}
		l.rules, l.byForm[form] = append(l.rules, r), r
	}
	if given.Preset != "" {
		r.why[policy.Destination{}] = []string{why}
	}
	for _, d := range to {
		reasons, known := r.why[d]
		if !known {
			r.To = append(r.To, d)
		}
		if why != "" && len(reasons) < 3 && !slices.Contains(reasons, why) {
			reasons = append(reasons, why)
		}
		r.why[d] = reasons
	}
}

// Allow adds a rule. Those that differ only in their destinations are joined.
func (d *Draft) Allow(r policy.Rule, why string) {
	if len(r.To) > 0 || r.Preset != "" {
		if r.Protocol == policy.TCP {
			r.Protocol = ""
		}
		if slices.Equal(r.Ports, []policy.PortRange{Port(443)}) {
			r.Ports = nil
		}
		d.allow.add(r, why)
	}
}

// Deny is Allow for a deny rule.
func (d *Draft) Deny(r policy.Rule, why string) {
	if len(r.To) > 0 {
		if r.Protocol == policy.AnyProtocol {
			r.Protocol = ""
		}
		if slices.Equal(r.Ports, AnyPort) {
			r.Ports = nil
		}
		d.deny.add(r, why)
	}
}

// Proxy lists an HTTP proxy.
func (d *Draft) Proxy(to policy.Destination, why string) {
	d.proxies.add(policy.Rule{To: []policy.Destination{to}}, why)
}

// Socket allows one of the host's Unix sockets.
func (d *Draft) Socket(path, why string) {
	quoted := strconv.QuoteToASCII(path)
	switch {
	case slices.ContainsFunc(d.sockets, func(line string) bool { return strings.HasPrefix(line, quoted) }):
	case len(d.sockets) == policy.MaxSockets:
		d.Flagf("a policy allows at most %d sockets, and the others are left out", policy.MaxSockets)
	default:
		d.sockets = append(d.sockets, quoted+comment([]string{why}))
	}
}

// AnyPort is every port.
var AnyPort = []policy.PortRange{{First: 1, Last: 65535}}

// Port returns the range of one.
func Port(port uint16) policy.PortRange { return policy.PortRange{First: port, Last: port} }

// Flagf adds a finding, once.
func (d *Draft) Flagf(format string, args ...any) { d.note(&d.Findings, fmt.Sprintf(format, args...)) }

// Remarkf adds a remark, once.
func (d *Draft) Remarkf(format string, args ...any) { d.note(&d.Remarks, fmt.Sprintf(format, args...)) }

func (d *Draft) note(notes *[]string, note string) {
	if len(*notes) >= maxNotes {
		note = "there are more, which are not listed"
	}
	if d.said == nil {
		d.said = map[string]bool{}
	}
	if !d.said[note] {
		*notes, d.said[note] = append(*notes, note), true
	}
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// NameOf returns a name that a file and a cluster both take.
func NameOf(s string) string {
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(s), "-"), "-")
	if name == "" {
		return "policy"
	}
	return strings.TrimSuffix(name[:min(len(name), 63)], "-")
}

// flow writes a value as JSON, which YAML reads too, and spaces a list as people do.
func flow(value any) string {
	written, _ := json.Marshal(value)          // no part of a policy can fail to encode
	if _, isText := value.([]string); isText { // which may hold commas of its own
		return strings.ReplaceAll(string(written), `","`, `", "`)
	}
	return strings.ReplaceAll(string(written), ",", ", ")
}

// Only a name with a dot cannot be taken for a number, a truth value or null.
var plain = regexp.MustCompile(`^[a-z][a-z0-9_-]*(\.[a-z0-9_-]+)+$`)

func comment(reasons []string) string {
	if joined := strings.Join(reasons, "; "); joined != "" {
		return "  # " + text.Clip(joined, 200)
	}
	return ""
}

func (r *rule) writeDestinations(out *bytes.Buffer, indent string) {
	for _, to := range r.To {
		word := to.String()
		if !plain.MatchString(word) {
			word = flow(word)
		}
		fmt.Fprintf(out, "%s- %s%s\n", indent, word, comment(r.why[to]))
	}
}

func (l *list) write(out *bytes.Buffer, name string) {
	if len(l.rules) > 0 {
		fmt.Fprintf(out, "    %s:\n", name)
	}
	for _, r := range l.rules {
		if r.Preset != "" {
			fmt.Fprintf(out, "      - preset: %s%s\n", r.Preset, comment(r.why[policy.Destination{}]))
		} else {
			out.WriteString("      - to:\n")
			r.writeDestinations(out, "          ")
		}
		for _, field := range []struct {
			name  string
			set   bool
			value any
		}{
			{"ports", len(r.Ports) > 0, flow(r.Ports)}, {"protocol", r.Protocol != "", r.Protocol}, {"depth", r.Depth > 0, r.Depth},
			{"verify", r.Verify != "", r.Verify}, {"private", r.Private, true}, {"requests", r.Requests != nil, flow(r.Requests)},
		} {
			if field.set {
				fmt.Fprintf(out, "        %s: %v\n", field.name, field.value)
			}
		}
	}
}

// Render returns the policy in its canonical form, with comments, and as that text reads back.
func (d *Draft) Render() ([]byte, *policy.Policy, error) {
	var out bytes.Buffer
	fmt.Fprintf(&out, "# %s\n", text.Clip(d.About, 400))
	for _, finding := range d.Findings {
		fmt.Fprintf(&out, "# To decide: %s\n", text.Clip(finding, 400))
	}
	fmt.Fprintf(&out, "apiVersion: %s\nkind: %s\nmetadata:\n  name: %s\nspec:\n  mode: enforce\n", policy.APIVersion, policy.Kind, flow(NameOf(d.Name)))
	if len(d.allow.rules)+len(d.deny.rules)+len(d.proxies.rules) > 0 {
		out.WriteString("  egress:\n")
	}
	for _, r := range d.proxies.rules {
		out.WriteString("    proxies:\n")
		r.writeDestinations(&out, "      ")
	}
	d.allow.write(&out, "allow")
	d.deny.write(&out, "deny")
	if d.Callers != nil {
		fmt.Fprintf(&out, "  ingress:\n    from: %s\n", flow(d.Callers))
	}
	if len(d.sockets) > 0 {
		fmt.Fprintf(&out, "  sockets:\n    allow:\n      - %s\n", strings.Join(d.sockets, "\n      - "))
	}
	parsed, _, err := policy.Parse("the policy that was made", out.Bytes())
	if err != nil {
		return nil, nil, err
	}
	return out.Bytes(), parsed[0], nil
}
