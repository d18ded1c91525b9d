// Package eventlog writes events to hash-chained JSON Lines segments, and reads them back.
package eventlog

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
)

const segmentSize = 8 << 20

// A Log appends events. It is safe for concurrent use.
type Log struct {
	dir  string
	node string

	mu      sync.Mutex
	file    *os.File
	size    int64
	seq     uint64
	prev    string
	lost    uint64        // occurrences that could not be written
	changed chan struct{} // closed at the next append
}

// Open continues the log in dir. A last line that a crash tore is dropped, and counted as lost.
func Open(dir, node string) (*Log, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	l := &Log{dir: dir, node: node, prev: hash(nil), changed: make(chan struct{})}
	segments, err := listSegments(dir)
	for ; err == nil && len(segments) > 0; segments = segments[:len(segments)-1] {
		if found, err := l.resume(segments[len(segments)-1].path); found || err != nil {
			return l, err
		}
	}
	return l, err
}

// resume takes up the chain from a segment, or removes it if it has no whole line.
func (l *Log) resume(path string) (found bool, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return false, err
	}
	whole := content[:bytes.LastIndexByte(content, '\n')+1]
	if len(whole) < len(content) {
		l.lost++
	}
	if len(whole) == 0 {
		return false, os.Remove(path)
	}
	last := whole[bytes.LastIndexByte(whole[:len(whole)-1], '\n')+1 : len(whole)-1]
	var e event.Event
	if err := json.Unmarshal(last, &e); err != nil {
		return false, fmt.Errorf("the last line of %s is not an event (move the file away to go on): %w", path, err)
	}
	l.seq, l.prev, l.size = e.Seq, hash(last), int64(len(whole))
	if l.file, err = os.OpenFile(path, os.O_WRONLY, 0); err != nil {
		return false, err
	}
	return true, l.file.Truncate(l.size)
}

func hash(line []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(line)) }

// Append numbers and writes an event, and returns its Seq. What cannot be
// written is counted, and the count is logged once writing works again.
func (l *Log) Append(e event.Event) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost > 0 && l.write(event.Event{Kind: event.KindLost, Reason: event.ReasonLogIO, Count: l.lost}) == nil {
		l.lost = 0
	}
	if err := l.write(e); err != nil {
		if l.lost == 0 {
			slog.Error("write the event log", "error", err)
		}
		l.lost += cmp.Or(e.Count, 1)
	}
	return l.seq
}

func (l *Log) write(e event.Event) error {
	e.Version, e.Seq, e.Prev, e.Node = event.Version, l.seq+1, l.prev, l.node
	e.Time = time.Now().UTC().Truncate(time.Millisecond)
	line, err := json.Marshal(&e)
	if err != nil {
		return err
	}
	if l.file == nil || l.size >= segmentSize {
		next, err := os.OpenFile(filepath.Join(l.dir, segmentName(e.Seq)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		_ = l.closeFile() // its lines are written; only the sync can have failed
		l.file, l.size = next, 0
	}
	if _, err := l.file.WriteAt(append(line, '\n'), l.size); err != nil {
		return errors.Join(err, l.file.Truncate(l.size))
	}
	l.size, l.seq, l.prev = l.size+int64(len(line))+1, e.Seq, hash(line)
	close(l.changed)
	l.changed = make(chan struct{})
	return nil
}

func (l *Log) closeFile() error {
	if l.file == nil {
		return nil
	}
	return errors.Join(l.file.Sync(), l.file.Close())
}

// Close syncs and closes the log.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closeFile()
}
