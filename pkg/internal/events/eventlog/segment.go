package eventlog

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

// maxLine is far above any line that Seamwall writes.
const maxLine = 16 << 20

// A Segment is one file of the log, named for the Seq of its first event.
type Segment struct {
	Path  string
	First uint64
}

func segmentName(first uint64) string { return fmt.Sprintf("%020d.jsonl", first) }

// Segments lists those in a folder, oldest first.
func Segments(dir string) ([]Segment, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	var segments []Segment
	for _, entry := range entries {
		first, _ := strconv.ParseUint(strings.TrimSuffix(entry.Name(), ".jsonl"), 10, 64)
		if entry.Name() == segmentName(first) {
			segments = append(segments, Segment{filepath.Join(dir, entry.Name()), first})
		}
	}
	return segments, err
}

// Lines visits the whole lines from an offset on, and returns the offset after
// the last that it visited. A segment that has just expired has none.
func (s Segment) Lines(offset int64, visit func(line []byte) error) (int64, error) {
	f, err := os.Open(s.Path)
	if errors.Is(err, os.ErrNotExist) {
		return offset, nil
	} else if err != nil {
		return offset, err
	}
	defer f.Close()
	_, err = EachLine(io.NewSectionReader(f, offset, 1<<62), func(line []byte) error {
		offset += int64(len(line))
		return visit(line)
	})
	return offset, err
}

var buffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 64<<10) }}

// EachLine visits each line with its newline, and reports whether part of one follows.
// A line is valid only during its call. One that is far too long comes in parts.
func EachLine(r io.Reader, visit func(line []byte) error) (torn bool, err error) {
	lines := buffers.Get().(*bufio.Reader)
	defer buffers.Put(lines)
	for lines.Reset(r); ; {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			for line = bytes.Clone(line); errors.Is(err, bufio.ErrBufferFull) && len(line) < maxLine; {
				var more []byte
				more, err = lines.ReadSlice('\n')
				line = append(line, more...)
			}
		}
		if errors.Is(err, io.EOF) {
			return len(line) > 0, nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return false, err
		}
		if err := visit(line); err != nil {
			return false, err
		}
	}
}
