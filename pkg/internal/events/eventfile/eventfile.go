// Package eventfile reads events that have left their node: from a bundle, a
// copy of the log, or JSON as jq, a sink or a log shipper has kept it.
package eventfile

import (
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/evidence"
)

// maxValue bounds one line, or one member of a list.
const maxValue = 16 << 20

var (
	errNoEvent  = errors.New("it holds no event (give a bundle from seamwall log export, or what seamwall events -o json prints)")
	errTooLarge = errors.New("a line or value is over the limit of 16 MiB")
	// ErrTorn comes after all the whole events of a file.
	ErrTorn = errors.New("it ends in the middle of an event")
)

// Read visits the events of a file or a folder. The name - is standard input.
func Read(name string, visit func(*event.Event)) error {
	count := 0
	err := readPath(name, func(e *event.Event) { count++; visit(e) })
	if count == 0 && (err == nil || errors.Is(err, ErrTorn)) {
		return errNoEvent
	}
	return err
}

func readPath(name string, visit func(*event.Event)) error {
	if name == "-" {
		return decode(os.Stdin, visit)
	}
	f, err := os.Open(name)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	} else if info.IsDir() {
		return readFolder(name, visit)
	} else if archive, err := zip.NewReader(f, info.Size()); err == nil {
		return readBundle(name, archive, visit)
	}
	return decode(f, visit)
}

func readFolder(dir string, visit func(*event.Event)) (torn error) {
	if _, err := os.Stat(filepath.Join(dir, evidence.ManifestFile)); err == nil {
		return readBundle(dir, os.DirFS(dir), visit)
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		ending := filepath.Ext(strings.TrimSuffix(entry.Name(), ".gz"))
		if entry.IsDir() || entry.Name()[0] == '.' || !slices.Contains([]string{".jsonl", ".ndjson", ".json", ".log", ".zip"}, ending) {
			continue
		}
		if err := readPath(filepath.Join(dir, entry.Name()), visit); errors.Is(err, ErrTorn) {
			torn = fmt.Errorf("%s: %w", entry.Name(), err)
		} else if err != nil {
			return fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	return errors.Join(err, torn)
}

func readBundle(name string, files fs.FS, visit func(*event.Event)) error {
	if bundle, err := evidence.VerifyBundle(name, evidence.Trust{}); err != nil {
		return err
	} else if !bundle.OK() {
		return errors.New("it does not verify (seamwall log verify says why; unpack it and give its events.jsonl to read that anyway)")
	}
	f, err := files.Open(evidence.EventsFile)
	if err != nil {
		return err
	}
	defer f.Close()
	return decode(f, visit)
}

// decode visits the events of a stream, which may be in gzip or UTF-16.
func decode(r io.Reader, visit func(*event.Event)) error {
	raw := bufio.NewReader(r)
	if magic, _ := raw.Peek(4); bytes.Equal(magic, []byte("PK\x03\x04")) {
		return errors.New("it is not a whole zip file (save a bundle first, as it is read from its end)")
	} else if r = raw; bytes.HasPrefix(magic, []byte{0x1f, 0x8b}) {
		unpacked, err := gzip.NewReader(raw)
		if err != nil {
			return err
		}
		r = unpacked
	}
	in := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), 64<<10)
	start, _ := in.Peek(4096) // a fault comes up again below
	if bytes.IndexByte(start, 0) >= 0 {
		return errors.New("it is not text")
	}
	line, _, _ := bytes.Cut(bytes.TrimSpace(start), []byte("\n"))
	if line = bytes.TrimSpace(line); bytes.HasPrefix(line, []byte("[{")) || string(line) == "[" || string(line) == "{" {
		return readValues(in, line[0] == '[', visit)
	}
	return readLines(in, visit)
}

// readLines passes over a prefix on a line, and lines of other text.
func readLines(in io.Reader, visit func(*event.Event)) (fault error) {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxValue)
	for number := 1; lines.Scan(); number++ {
		if fault != nil && len(bytes.TrimSpace(lines.Bytes())) > 0 {
			return fault
		}
		if err := readLine(lines.Bytes(), visit); err != nil && bytes.Contains(lines.Bytes(), []byte(`"seq"`)) {
			fault = fmt.Errorf("line %d is not a whole event: %w", number, err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return errTooLarge
	case errors.Is(err, io.ErrUnexpectedEOF), err == nil && errors.Is(fault, io.ErrUnexpectedEOF):
		return ErrTorn
	case err != nil:
		return err
	}
	return fault
}

// readLine takes several values too, as from joined files or from line ends that are carriage returns.
func readLine(line []byte, visit func(*event.Event)) error {
	for at := bytes.IndexByte(line, '{'); at >= 0; at = bytes.IndexByte(line, '{') {
		var value json.RawMessage
		values := json.NewDecoder(bytes.NewReader(line[at:]))
		if err := values.Decode(&value); err != nil {
			return err
		} else if err := find(value, visit, 0); err != nil {
			return err
		}
		line = line[at+len(value):]
	}
	return nil
}

// filled gives whole buffers, as a json.Decoder goes over a run of spaces again after every read.
type filled struct{ io.Reader }

func (f filled) Read(buf []byte) (n int, err error) {
	for more := 0; n < len(buf) && err == nil; n += more {
		more, err = f.Reader.Read(buf[n:])
	}
	return n, err
}

// readValues takes JSON that is spread over lines, or that is lists.
func readValues(in io.Reader, lists bool, visit func(*event.Event)) error {
	bounded := &io.LimitedReader{R: filled{in}, N: maxValue}
	values := json.NewDecoder(bounded)
	for number := 1; ; bounded.N = maxValue {
		var value json.RawMessage
		var err error
		if lists && (number == 1 && values.InputOffset() == 0 || !values.More()) {
			_, err = values.Token()
		} else if err = values.Decode(&value); err == nil {
			if err = find(value, visit, 0); err == nil {
				number++
			}
		}
		switch {
		case err == nil:
		case bounded.N <= 0:
			return errTooLarge
		case errors.Is(err, io.ErrUnexpectedEOF):
			return ErrTorn
		case errors.Is(err, io.EOF):
			return nil
		default:
			return fmt.Errorf("value %d is not an event: %w", number, err)
		}
	}
}

// find visits an event, or those that JSON has wrapped as objects or as strings.
func find(text []byte, visit func(*event.Event), depth int) error {
	const maxDepth = 12
	if depth > maxDepth || !bytes.Contains(text, []byte("seq")) {
		return nil
	}
	var inner []json.RawMessage
	switch text[0] {
	case '"':
		var line string
		_ = json.Unmarshal(text, &line) // it is part of valid JSON
		if at := strings.IndexByte(line, '{'); at >= 0 {
			inner = append(inner, json.RawMessage(line[at:]))
		}
	case '[':
		_ = json.Unmarshal(text, &inner) // as above
	case '{':
		e := new(event.Event)
		notOne := json.NewDecoder(bytes.NewReader(text)).Decode(e)
		if notOne == nil && e.Seq > 0 && e.Kind != "" {
			visit(e)
			return nil
		}
		var fields map[string]json.RawMessage
		if err := json.NewDecoder(bytes.NewReader(text)).Decode(&fields); err != nil {
			return err
		} else if fields["seq"] != nil && fields["kind"] != nil {
			return notOne
		}
		for _, field := range fields {
			inner = append(inner, field)
		}
	}
	for _, value := range inner {
		if err := find(value, visit, depth+1); err != nil {
			return err
		}
	}
	return nil
}
