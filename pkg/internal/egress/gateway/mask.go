package gateway

import (
	"bytes"
	"net/http"
	"strings"
	"sync"
	"time"
)

// holdFor is how long an unfinished line waits to see whether it is the start of a secret.
const holdFor = 50 * time.Millisecond

// A masker writes an answer with stars in place of a secret that the upstream has echoed.
//
// What it holds back does not depend on the secret, or a task that can have its own text
// sent back could guess the secret byte by byte from where the pieces end.
type masker struct {
	http.ResponseWriter
	hidden  []string
	longest int
	member  *member // may be nil
	whole   bool    // the answer is small, and nobody waits for a part of it

	mu       sync.Mutex
	window   []byte // the last bytes so far
	held     int    // how many of those are not written yet
	written  time.Time
	timer    *time.Timer
	finished bool
}

// A member is one of a JSON text whose value is a secret, though not a known one.
type member struct {
	name   string // in its quotes
	seen   int    // bytes of that so far
	inside bool   // of the value
}

// star takes each piece of the text in turn.
func (m *member) star(piece []byte) {
	for i, c := range piece {
		switch {
		case m.inside && c != '"':
			piece[i] = '*'
		case m.inside:
			m.seen, m.inside = 0, false
		case m.seen == len(m.name) && strings.IndexByte(": \t\r\n\"", c) >= 0:
			m.inside = c == '"'
		case m.seen < len(m.name) && c == m.name[m.seen]:
			m.seen++
		default:
			m.seen = bytes.Count(piece[i:i+1], []byte(`"`))
		}
	}
}

func newMasker(w http.ResponseWriter, hidden []string) *masker {
	m := &masker{ResponseWriter: w, hidden: hidden}
	for _, secret := range hidden {
		m.longest = max(m.longest, len(secret))
	}
	return m
}

func maskHeader(header http.Header, hidden []string) {
	for name, values := range header {
		for _, secret := range hidden {
			for i := range values {
				if strings.Contains(values[i], secret) {
					values[i] = strings.ReplaceAll(values[i], secret, strings.Repeat("*", len(secret)))
				}
			}
			if len(name) >= len(secret) && strings.Contains(strings.ToLower(name), strings.ToLower(secret)) {
				delete(header, name)
			}
			if name == "Set-Cookie" { // a session would be a credential too
				delete(header, name)
			}
		}
	}
}

// Unwrap lets a WebSocket take the connection.
func (m *masker) Unwrap() http.ResponseWriter { return m.ResponseWriter }

func (m *masker) WriteHeader(status int) {
	maskHeader(m.Header(), m.hidden)
	if _, typed := m.Header()["Content-Type"]; !typed && status >= http.StatusOK {
		m.Header()["Content-Type"] = nil // so that net/http guesses none
	}
	m.ResponseWriter.WriteHeader(status)
}

func (m *masker) Write(p []byte) (int, error) {
	if len(m.hidden) == 0 {
		return m.ResponseWriter.Write(p)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	unwritten := len(m.window) - m.held
	m.window = append(m.window, p...)
	if m.member != nil {
		m.member.star(m.window[len(m.window)-len(p):])
	}
	for _, secret := range m.hidden {
		star(m.window, []byte(secret))
	}
	kept := m.window[max(0, len(m.window)-m.longest+1):]
	m.held = min(len(kept)-1-bytes.LastIndexAny(kept, "\n\r\x00"), len(m.window)-unwritten)
	_, err := m.ResponseWriter.Write(m.window[unwritten : len(m.window)-m.held])
	m.window = append(m.window[:0], kept...)
	m.hold()
	return len(p), err
}

// hold counts from the end of each write or flush, as the time that the task takes to read is not the upstream's.
func (m *masker) hold() {
	if m.whole {
		return
	}
	if m.written = time.Now(); m.held > 0 && m.timer == nil {
		m.timer = time.AfterFunc(holdFor, m.release)
	} else if m.held > 0 {
		m.timer.Reset(holdFor)
	}
}

// Flush implements http.Flusher.
func (m *masker) Flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = http.NewResponseController(m.ResponseWriter).Flush() // the next write fails too
	m.hold()
}

func (m *masker) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.finished && time.Since(m.written) >= holdFor {
		m.writeHeld()
		_ = http.NewResponseController(m.ResponseWriter).Flush() // as above
	}
}

func (m *masker) writeHeld() {
	if m.held > 0 {
		_, _ = m.ResponseWriter.Write(m.window[len(m.window)-m.held:]) // the task has gone
	}
	m.held = 0
}

// finish is for the end of the body. The header then holds the trailers.
func (m *masker) finish() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.finished = true; m.timer != nil {
		m.timer.Stop()
	}
	m.writeHeld()
	maskHeader(m.Header(), m.hidden)
}
