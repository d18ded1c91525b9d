package policy

import (
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

// A Problem is an error or a warning at a place in a file. Line and Column
// count from 1, and are 0 when it concerns the whole file or line.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Message string `json:"message"`
}

func (p Problem) String() string { return yamlfile.Problem(p).Error() }

func problemsOf(found ...yamlfile.Problem) (problems []Problem) {
	for _, p := range found {
		problems = append(problems, Problem(p))
	}
	return problems
}

// A ParseError holds what is wrong with a file, one problem to a line.
type ParseError struct {
	Problems []Problem
}

func (e *ParseError) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

var clip, quote = yamlfile.Clip, yamlfile.Quote
