// Package yamlfile reads YAML as people save and type it, within bounds, and says where it is wrong.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

// Limits on one file. They keep the work on any input within a second and 256 MiB.
const (
	MaxSize = 4 << 20

	maxDepth    = 32
	maxValues   = 300_000 // list items and keys, as written
	maxExpanded = 800_000 // nodes, with each alias counted as what it stands for
)

// Documents turns a file into YAML trees of a bounded size, or says why not. If
// the format has a tighter limit on its values, as "10 rules", that is named too.
func Documents(data []byte, tighter string) ([]*yaml.Node, *Problem) {
	if len(data) > MaxSize {
		return nil, &Problem{Message: "the file is over the limit of 4 MiB"}
	}
	source, problem := DecodeText(data)
	if problem != nil {
		return nil, problem
	}
	if countValues(source) > maxValues {
		if tighter != "" {
			tighter += ", or of "
		}
		return nil, &Problem{Message: fmt.Sprintf("the file is over the limit of %s%d values in all", tighter, maxValues)}
	}

	var documents []*yaml.Node
	budget := maxExpanded
	decoder := yaml.NewDecoder(strings.NewReader(source))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, explainSyntax(source, err)
		}
		root := document.Content[0]
		if problem := measure(root, 1, &budget); problem != nil {
			return nil, problem
		}
		if !IsNull(root) {
			documents = append(documents, root)
		}
	}
}

// DecodeText is text.Decode for a file in which nothing but a comment may be misread.
func DecodeText(data []byte) (string, *Problem) {
	source, err := text.Decode(data)
	if err != nil {
		return "", &Problem{Message: err.Error()}
	}
	var clean strings.Builder
	number := 0
	for line := range strings.Lines(source) {
		number++
		if trimmed := strings.TrimLeft(line, " \t"); trimmed == "\n" || trimmed == "" {
			line = trimmed // YAML refuses a tab even on an empty line
		}
		if code, _, _ := strings.Cut(line, "#"); strings.ContainsRune(code, utf8.RuneError) {
			return "", &Problem{Line: number, Message: "this line is not valid UTF-8 (save the file as UTF-8)"}
		}
		clean.WriteString(line)
	}
	return clean.String(), nil
}

// countValues bounds the nodes that parsing would allocate, without parsing.
func countValues(source string) int {
	n := 0
	for i := range len(source) {
		switch source[i] {
		case ',', '[', '{':
			n++
		case '-', ':', '?':
			if i+1 == len(source) || source[i+1] <= ' ' {
				n++
			}
		}
	}
	return n
}

var tooDeep = fmt.Sprintf("the file is nested past the limit of %d levels", maxDepth)

// measure walks a tree as the decoder will, so that aliases cannot multiply its work.
func measure(n *yaml.Node, depth int, budget *int) *Problem {
	if depth > maxDepth {
		return &Problem{Line: n.Line, Column: n.Column, Message: tooDeep}
	}
	target := Resolve(n)
	if *budget -= 1 + len(target.Value)/64; *budget < 0 {
		return &Problem{Line: n.Line, Column: n.Column, Message: fmt.Sprintf("aliases expand past the limit of %d values", maxExpanded)}
	}
	for _, child := range target.Content {
		if problem := measure(child, depth+1, budget); problem != nil {
			return problem
		}
	}
	return nil
}

var (
	yamlError     = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)
	quotedOrAside = regexp.MustCompile(`"[^"]*"|'[^']*'|(^|\s)#.*`)

	// Slips that YAML reports in terms of its own grammar.
	slips = []struct {
		pattern *regexp.Regexp
		message string
	}{
		{regexp.MustCompile("^(```)"), "a Markdown fence was pasted with the text (remove the lines with ```)"},
		{regexp.MustCompile(`^ *(\t)`), "a tab is used as indentation (YAML takes only spaces)"},
		{regexp.MustCompile(`(?:^|[\s\[,])(\*)(?:[.,:\]\s]|$)`), `an unquoted * starts a YAML alias (put the wildcard in quotes: "*.example.com")`},
		{regexp.MustCompile(`(?:[\[,]\s*)(::)|(\[)[0-9a-fA-F:/]+\]:\d`), `an IPv6 address needs quotes here (write "[2001:db8::1]:443" or "::/0")`},
	}
)

func explainSyntax(source string, err error) *Problem {
	problem := &Problem{Line: 1, Message: err.Error()}
	if m := yamlError.FindStringSubmatch(err.Error()); m != nil {
		line, _ := strconv.Atoi(m[1])
		problem = &Problem{Line: max(line, 1), Message: "not valid YAML: " + Clip(m[2])}
	}
	if strings.Contains(problem.Message, "exceeded max depth") {
		problem.Message = tooDeep
		return problem
	}
	isJSON := strings.HasPrefix(strings.TrimSpace(source), "{")
	number := 0
	for line := range strings.Lines(source) {
		// YAML names the line where the enclosing block began, so the slip is there or later.
		if number++; number < problem.Line || isJSON || len(line) > 4096 || !strings.ContainsAny(line, "\t*[`") {
			continue
		}
		code := quotedOrAside.ReplaceAllStringFunc(line, func(s string) string { return strings.Repeat("x", len(s)) })
		for _, slip := range slips {
			if at := slip.pattern.FindStringSubmatchIndex(code); at != nil {
				return &Problem{Line: number, Column: max(at[2], at[len(at)-2]) + 1, Message: slip.message}
			}
		}
	}
	return problem
}

// Resolve returns what a node stands for, if it is an alias.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// IsNull reports whether a node has no value.
func IsNull(n *yaml.Node) bool {
	n = Resolve(n)
	return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}
