package content

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"path"

	"github.com/seamwall/seamwall/pkg/internal/kernel"
)

// maxLines of an edit are enough to know it by.
const maxLines = 64

func eachLine(text []byte, visit func(hash uint32)) {
	for line := range bytes.Lines(text) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			visit(crc32.ChecksumIEEE(line))
		}
	}
}

func linesOf(texts ...[]byte) map[uint32]bool {
	lines := map[uint32]bool{}
	for _, text := range texts {
		eachLine(text, func(hash uint32) { lines[hash] = true })
	}
	return lines
}

// AsEdit makes a piece that of the lines which a text has gained, and returns its key, or "" if it has gained none.
// A merge or a patch brings those into a file that has none of the versions' digests.
func (p *Piece) AsEdit(text []byte, before ...[]byte) (key string) {
	had := linesOf(before...)
	eachLine(text, func(hash uint32) {
		if !had[hash] && len(p.Lines) < maxLines {
			had[hash], p.Lines = true, append(p.Lines, hash)
		}
	})
	if len(p.Lines) == 0 || len(before) == 0 {
		return ""
	}
	p.Size = int64(len(before[0]))
	return fmt.Sprintf("edit:%x", sha256.Sum256(fmt.Append(nil, p.Path, p.Lines)))
}

// HasEdits reports whether a file of this name is worth reading.
func (c *Known) HasEdits(file string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.alike[kernel.Named(path.Base(file))] != nil
}

// EditsIn returns the keys of the edits, to files of this name, of whose lines a text has most.
func (c *Known) EditsIn(file string, text []byte) (keys []string) {
	lines := linesOf(text)
	c.mu.Lock()
	defer c.mu.Unlock()
	named := c.alike[kernel.Named(path.Base(file))]
	if named == nil {
		return nil
	}
	for key := range named.pieces {
		p, held := c.pieces[key], 0
		for _, hash := range p.Lines {
			if lines[hash] {
				held++
			}
		}
		if 2*held > len(p.Lines) && path.Base(p.Path) == path.Base(file) {
			keys = append(keys, key)
		}
	}
	return keys
}
