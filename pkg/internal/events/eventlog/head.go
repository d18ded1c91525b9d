package eventlog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

// headSize is that of a sector, which a disk writes whole or not at all.
const headSize = 512

// A Link names one line of the chain.
type Link struct {
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash"`
}

// A Head is kept beside the segments, and says where they should end.
type Head struct {
	// Last may reach the disk before its line does, so it counts only within a boot.
	Last   Link   `json:"last"`
	Boot   string `json:"boot"`
	Signed Link   `json:"signed"` // the last checkpoint that is on the disk
	First  uint64 `json:"first"`  // the oldest Seq that retention has kept
	Lost   uint64 `json:"lost"`   // occurrences that could not be written, nor yet their count
	Open   bool   `json:"open"`
}

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, no Last counts
	return strings.TrimSpace(string(id))
})

// End returns a line that the log must hold.
func (h *Head) End() Link {
	if h.Boot != "" && h.Boot == bootID() {
		return h.Last
	}
	return h.Signed
}

// ReadHead returns an error that is os.ErrNotExist if the log has never had one.
func ReadHead(l layout.Layout) (h Head, err error) {
	// A read can overlap the daemon's write, hence the checksum and the tries.
	for range 5 {
		content, err := os.ReadFile(l.LogHead())
		if _, keyless := os.Stat(l.LogKey()); len(content) == 0 && errors.Is(keyless, os.ErrNotExist) {
			return h, keyless // the key is made after the head
		} else if errors.Is(err, os.ErrNotExist) {
			return h, fmt.Errorf("%s has been removed", l.LogHead())
		} else if err != nil {
			return h, err
		}
		record, sum, _ := bytes.Cut(content, []byte("\n"))
		if string(bytes.TrimSpace(sum)) == checksum(record) && json.Unmarshal(record, &h) == nil {
			return h, nil
		}
		time.Sleep(time.Millisecond)
	}
	return Head{}, fmt.Errorf("%s is damaged", l.LogHead())
}

func checksum(record []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(record)) }

func (l *Log) saveHead() (err error) {
	if l.headFile == nil {
		if l.headFile, err = os.OpenFile(l.opts.Layout.LogHead(), os.O_WRONLY|os.O_CREATE, 0o600); err != nil {
			return err
		}
	}
	record, _ := json.Marshal(&l.head) // no field can fail to encode
	_, err = l.headFile.WriteAt(fmt.Appendf(nil, "%s\n%*s\n", record, headSize-len(record)-2, checksum(record)), 0)
	return err
}
