package yamlfile

import (
	"fmt"
	"strconv"
	"strings"
)

// A Problem is an error or a warning at a place in a file. Line and Column
// count from 1, and are 0 when it concerns the whole file or line.
type Problem struct {
	File    string
	Line    int
	Column  int
	Message string
}

func (p Problem) Error() string {
	switch {
	case p.Line == 0:
		return fmt.Sprintf("%s: %s", p.File, p.Message)
	case p.Column == 0:
		return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
	}
	return fmt.Sprintf("%s:%d:%d: %s", p.File, p.Line, p.Column, p.Message)
}

// Clip shortens a value from the input to fit in a message.
func Clip(s string) string {
	if len(s) > 80 {
		return strings.ToValidUTF8(s[:77], "") + "..."
	}
	return s
}

// Quote is Clip in quotes.
func Quote(s string) string { return strconv.Quote(Clip(s)) }
