package eventlog

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/seamwall/seamwall/pkg/internal/host/layout"
)

// KeyText returns a public key as checkpoints hold it.
func KeyText(key ed25519.PublicKey) string { return base64.StdEncoding.EncodeToString(key) }

// ParseKeyText undoes KeyText.
func ParseKeyText(s string) (ed25519.PublicKey, error) {
	key, err := base64.StdEncoding.DecodeString(s)
	if err != nil || len(key) != ed25519.PublicKeySize {
		return nil, errors.New("it is not a public Ed25519 key")
	}
	return key, nil
}

// LoadKey reads the node's private key.
func LoadKey(l layout.Layout) (ed25519.PrivateKey, error) {
	content, err := os.ReadFile(l.LogKey())
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(content); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // nil if it is bad
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s is not a private Ed25519 key in PEM (restore it, or move it away to have a new one made)", l.LogKey())
}

// makeKey saves the head first, so that a key without one shows that it was removed.
// A head that says "closed" must not outlast a loss of power either.
func (l *Log) makeKey() error {
	l.mu.Lock()
	err := l.saveHead()
	l.mu.Unlock()
	if err = errors.Join(err, syncFile(l.opts.Layout.LogHead())); err != nil || l.key != nil {
		return err
	}
	_, key, _ := ed25519.GenerateKey(nil)      // the system's randomness does not fail
	der, _ := x509.MarshalPKCS8PrivateKey(key) // nor does this, for such a key
	if err = writeWhole(l.opts.Layout.LogKey(), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})); err == nil {
		l.key = key
	}
	return err
}

// writeWhole makes a file that, after any crash, is whole or absent.
func writeWhole(path string, content []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
