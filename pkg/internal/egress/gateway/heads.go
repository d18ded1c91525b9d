package gateway

import (
	"bytes"
	"net/http"
	"sync"
	"sync/atomic"
)

// heads keeps what a task has lately sent over HTTP/1, since net/http settles a head that servers would read in
// different ways and does not say so. Nothing rests on this: an upstream gets a request as net/http has read it.
type heads struct {
	multiplexed atomic.Bool

	mu     sync.Mutex
	begun  bool
	recent []byte
}

// headBuffer is the most that net/http asks for at once, but for a body.
const headBuffer = 4096

func (h *heads) isHTTP2() bool { return h.multiplexed.Load() }

func (h *heads) note(read []byte, asked, limit int) {
	if asked > headBuffer || h.isHTTP2() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.recent = append(h.recent[max(0, len(h.recent)-limit-2*headBuffer):], read...)
	if preface := []byte("PRI * HTTP/2.0"); !h.begun && len(h.recent) >= len(preface) {
		h.begun = true
		h.multiplexed.Store(bytes.HasPrefix(h.recent, preface))
	}
}

// take returns the lines of a request's head, after the first, and forgets all before its end.
func (h *heads) take(r *http.Request) (lines [][]byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, rest, _ := bytes.Cut(h.recent, []byte(r.Method+" "+r.RequestURI+" "+r.Proto))
	_, rest, _ = bytes.Cut(rest, []byte("\n"))
	for line := range bytes.Lines(rest) {
		if h.recent = rest[len(line):]; len(bytes.TrimRight(line, "\r\n")) == 0 {
			break
		}
		lines, rest = append(lines, line), h.recent
	}
	return lines
}

// isAmbiguous reports whether servers could disagree on a request's headers, or on where its body ends.
func (h *heads) isAmbiguous(r *http.Request) bool {
	if r.ProtoMajor != 1 {
		return false
	}
	framings := 0
	for _, line := range h.take(r) {
		name, _, _ := bytes.Cut(line, []byte(":"))
		encoding := bytes.EqualFold(name, []byte("transfer-encoding"))
		if encoding || bytes.EqualFold(name, []byte("content-length")) {
			framings++
		}
		if framings > 1 || encoding && r.ProtoMinor == 0 || bytes.ContainsAny(name, " \t") || line[0] <= ' ' {
			return true
		}
	}
	return false
}
