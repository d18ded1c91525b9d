package sink

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

// A Value is a header's: its text, or the file that holds it.
type Value struct{ Text, File string }

// Read returns the value. A file is read each time, so that it can be rotated.
// No error here or in ReadSecrets quotes what was read.
func (v Value) Read() (text string, err error) {
	if text = v.Text; v.File != "" {
		text, err = readText(v.File)
	}
	if err == nil && !httpguts.ValidHeaderFieldValue(text) {
		err = errors.New("a header's value must be one line of text")
	}
	return text, err
}

func readText(path string) (string, error) {
	content, err := yamlfile.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, problem := yamlfile.DecodeText(content)
	if problem != nil {
		return "", fmt.Errorf("%s is not text in UTF-8 or UTF-16", path)
	}
	if text = strings.TrimSpace(text); text == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return text, nil
}

// ReadSecrets returns a webhook's keys: one to a line, and two during a rotation.
func ReadSecrets(path string) (keys [][]byte, err error) {
	const hint = `make one with: echo "whsec_$(openssl rand -base64 32)"`
	text, err := readText(path)
	for line := range strings.Lines(text) {
		if line = strings.Trim(strings.TrimSpace(line), `"'`); line == "" || line[0] == '#' {
			continue
		}
		// Without the prefix, the receiver might take the same text for another key.
		encoded, prefixed := strings.CutPrefix(line, "whsec_")
		key, fault := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
		switch {
		case !prefixed || fault != nil:
			return nil, fmt.Errorf("a line of %s is not whsec_ followed by base64 (%s)", path, hint)
		case len(key) < 24 || len(key) > 64:
			return nil, fmt.Errorf("a secret in %s has %d bytes, and must have 24 to 64 (%s)", path, len(key), hint)
		}
		keys = append(keys, key)
	}
	if err == nil && (len(keys) == 0 || len(keys) > 4) {
		return nil, fmt.Errorf("%s has %d secrets, and must have 1 to 4 (%s)", path, len(keys), hint)
	}
	return keys, err
}
