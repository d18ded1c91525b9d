package eventlog

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
)

// signedText is made of fields, not of the line, so that a checkpoint can be
// checked after a log shipper has written its JSON another way.
func signedText(e *event.Event) []byte {
	return fmt.Appendf(nil, "seamwall checkpoint\n%s\n%d\n%s\n%d\n%d\n", e.Node, e.Seq, e.Prev, e.Time.UnixMilli(), e.Checkpoint.First)
}

func sign(e *event.Event, key ed25519.PrivateKey) {
	e.Checkpoint.Key = KeyText(key.Public().(ed25519.PublicKey))
	e.Checkpoint.Signature = base64.StdEncoding.EncodeToString(ed25519.Sign(key, signedText(e)))
}

// IsSigned reports whether an event is a checkpoint that the key which it names has signed.
func IsSigned(e *event.Event) bool {
	if e.Checkpoint == nil {
		return false
	}
	key, err := ParseKeyText(e.Checkpoint.Key)
	signature, _ := base64.StdEncoding.DecodeString(e.Checkpoint.Signature) // a part of one fails
	return err == nil && ed25519.Verify(key, signedText(e), signature)
}

// Checkpoint signs what is unsigned, and returns once that is on the disk.
func (l *Log) Checkpoint() (seq uint64, err error) {
	if !l.Sync(patience) && l.queue.left() <= 0 {
		return 0, fmt.Errorf("sign the event log: %w", errStalled)
	}
	l.signing.Lock()
	defer l.signing.Unlock()
	signed, files, full, err := l.writeCheckpoint()
	if len(files) > 0 {
		err = errors.Join(err, syncFile(l.opts.Layout.Events()))
	}
	for i, f := range files {
		if err = errors.Join(err, f.Sync()); i < full {
			err = errors.Join(err, f.Close())
		}
	}
	l.mu.Lock()
	fresh := err == nil && signed != (Link{})
	if fresh {
		l.head.Signed = signed
		err = l.saveHead()
	}
	seq = l.head.Signed.Seq
	l.unlock()
	if fresh && err == nil {
		err = syncFile(l.opts.Layout.LogHead())
	}
	return seq, err
}

// writeCheckpoint returns the files to sync, of which so many are full.
func (l *Log) writeCheckpoint() (signed Link, files []*os.File, full int, err error) {
	if l.key == nil {
		err = l.makeKey()
	}
	l.mu.Lock()
	defer l.unlock()
	if l.catchUp(); err == nil && !l.unsigned.IsZero() {
		e := event.Event{Kind: event.KindCheckpoint, Reason: event.ReasonSigned, Count: 1, Checkpoint: &event.Checkpoint{First: l.head.First}}
		if err = l.write(&e, l.key); err == nil {
			signed, l.unsigned = l.head.Last, time.Time{}
		}
	}
	files, full, l.full = l.full, len(l.full), nil
	if l.active != nil && signed != (Link{}) {
		files = append(files, l.active.File)
	}
	return signed, files, full, err
}

func syncFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
