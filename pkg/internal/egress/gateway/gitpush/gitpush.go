// Package gitpush reads the commands at the start of a push over HTTP, and refuses one in git's own words.
package gitpush

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/pktline"

	"github.com/seamwall/seamwall/pkg/policy"
)

// Service is what a push's path ends in.
const Service = "git-receive-pack"

// maxCommandBytes is room for some 7,000 refs.
const maxCommandBytes = 1 << 20

// A Push is the part of one that comes before its objects.
type Push struct {
	Commands     []Command
	Raw          []byte // as it was read
	capabilities []string
}

// A Command makes, moves or deletes a ref.
type Command struct {
	Ref    string
	Delete bool
}

// go-git's own reader of these knows no SHA-256, and lets servers differ on the rest of a line.
var (
	command = regexp.MustCompile(`^(?:[0-9a-f]{40} ([0-9a-f]{40})|[0-9a-f]{64} ([0-9a-f]{64})) (refs/[^\x00-\x20\x7f]+)(?:\x00([ -~]*))?\n?$`)
	shallow = regexp.MustCompile(`^shallow ([0-9a-f]{40}|[0-9a-f]{64})\n?$`)
)

// Read takes the commands from a body, and nothing after them. Its errors quote none of it.
func Read(body io.Reader) (*Push, error) {
	var raw bytes.Buffer
	p, lines := new(Push), pktline.NewScanner(io.TeeReader(io.LimitReader(body, maxCommandBytes), &raw))
	for lines.Scan() {
		line := string(lines.Bytes())
		parts := command.FindStringSubmatch(line)
		switch {
		case line == "" && bytes.HasSuffix(raw.Bytes(), pktline.FlushPkt):
			p.Raw = raw.Bytes()
			return p, nil
		case shallow.MatchString(line):
		case strings.HasPrefix(line, "push-cert"):
			return nil, errors.New("a signed push cannot be judged (push with --no-signed)")
		case parts == nil || plumbing.ReferenceName(parts[3]).Validate() != nil:
			return nil, errors.New("a command of the push is malformed")
		default:
			p.Commands = append(p.Commands, Command{parts[3], strings.Trim(parts[1]+parts[2], "0") == ""})
			for capability := range strings.FieldsSeq(parts[4]) {
				name, _, _ := strings.Cut(capability, "=") // git takes any of them with a value
				p.capabilities = append(p.capabilities, name)
			}
		}
	}
	return nil, fmt.Errorf("the commands of the push are malformed, or over the limit of %d MiB", maxCommandBytes>>20)
}

// Judge returns why each command is refused, or nil if none is.
func (p *Push) Judge(rules *policy.Git) []string {
	faults, hasOptions, allowed := make([]string, len(p.Commands)), slices.Contains(p.capabilities, "push-options"), summary(rules.Push)
	for i, c := range p.Commands {
		switch {
		case hasOptions: // with which a forge can be told to merge
			faults[i] = "push options are not forwarded; push without -o"
		case !rules.MayPush(c.Ref):
			faults[i] = "the policy does not allow this ref; it allows " + allowed
		case c.Delete && !rules.Delete:
			faults[i] = "the policy does not allow deleting a ref, which takes a credential with git: {delete: true}"
		}
	}
	if strings.Join(faults, "") == "" {
		return nil
	}
	return faults
}

func summary(patterns []string) string {
	var allowed, but []string
	for _, pattern := range patterns {
		if rest, is := strings.CutPrefix(pattern, "!"); is {
			but = append(but, rest)
		} else {
			allowed = append(allowed, pattern)
		}
	}
	switch {
	case len(allowed) == 0:
		return "none"
	case len(but) == 0:
		return fmt.Sprintf("%.400s", strings.Join(allowed, ", "))
	}
	return fmt.Sprintf("%.400s, but not %.400s", strings.Join(allowed, ", "), strings.Join(but, ", "))
}

// Refusal returns an answer that git prints beside each ref, or nil if the client has asked for no report.
func (p *Push) Refusal(faults []string) []byte {
	if !slices.Contains(p.capabilities, "report-status") && !slices.Contains(p.capabilities, "report-status-v2") {
		return nil
	}
	// No write to a buffer fails, and a line is cut to fit.
	var report, banded bytes.Buffer
	lines := pktline.NewEncoder(&report)
	_ = lines.EncodeString("unpack ok\n")
	for i, c := range p.Commands {
		why := "Seamwall: " + faults[i]
		if faults[i] == "" {
			why = "Seamwall has refused another ref of this push"
		}
		_ = lines.Encodef("ng %.4096s %s\n", c.Ref, why)
	}
	if _ = lines.Flush(); !slices.Contains(p.capabilities, "side-band-64k") {
		return report.Bytes()
	}
	const dataBand = "\x01"
	lines = pktline.NewEncoder(&banded)
	for piece := range slices.Chunk(report.Bytes(), pktline.MaxPayloadSize-len(dataBand)) {
		_ = lines.EncodeString(dataBand + string(piece))
	}
	_ = lines.Flush()
	return banded.Bytes()
}
