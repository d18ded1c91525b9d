package inside

import (
	"errors"
	"io"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Launch says what to become. Its texts need not be UTF-8.
type Launch struct {
	Command, Env []string
	Dir          string
	Agent        string // the command that gets a first word which is none

	UID, GID   int
	Groups     []int
	Filter     string // of system calls, as the kernel takes it
	OwnSockets bool   // it can reach no abstract socket of the host's
	Terminal   int    // which of the first three descriptors is the pty, or -1
}

// fields visits each in turn, as a text that the visitor may replace.
func (l *Launch) fields(text func(*string)) {
	number := func(n *int) {
		s := strconv.Itoa(*n)
		text(&s)
		*n, _ = strconv.Atoi(s) // Encode has written it
	}
	lengths := []int{len(l.Command), len(l.Env), len(l.Groups)}
	for i := range lengths {
		number(&lengths[i])
	}
	for i, list := range []*[]string{&l.Command, &l.Env} {
		*list = append(*list, make([]string, lengths[i]-len(*list))...)
		for j := range *list {
			text(&(*list)[j])
		}
	}
	l.Groups = append(l.Groups, make([]int, lengths[2]-len(l.Groups))...)
	for i := range l.Groups {
		number(&l.Groups[i])
	}
	scoped := strconv.FormatBool(l.OwnSockets)
	for _, s := range []*string{&l.Dir, &l.Agent, &l.Filter, &scoped} {
		text(s)
	}
	for _, n := range []*int{&l.UID, &l.GID, &l.Terminal} {
		number(n)
	}
	l.OwnSockets = scoped == "true"
}

// Encode returns a quoted text on each line, and then an empty line.
func (l *Launch) Encode() (encoded []byte) {
	l.fields(func(s *string) { encoded = append(strconv.AppendQuote(encoded, *s), '\n') })
	return append(encoded, '\n')
}

func readLaunch(fd int) (l Launch, err error) {
	var encoded []byte
	for buffer := make([]byte, 32<<10); len(encoded) < 2 || string(encoded[len(encoded)-2:]) != "\n\n"; {
		n, err := unix.Read(fd, buffer)
		if n == 0 {
			return l, io.ErrUnexpectedEOF
		} else if err != nil && !errors.Is(err, unix.EINTR) {
			return l, err
		}
		encoded = append(encoded, buffer[:max(n, 0)]...)
	}
	rest := string(encoded)
	l.fields(func(s *string) {
		line, after, _ := strings.Cut(rest, "\n")
		text, fault := strconv.Unquote(line)
		*s, rest, err = text, after, errors.Join(err, fault)
	})
	return l, err
}
