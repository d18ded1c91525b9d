package evidence

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

// maxDocument bounds a file of checkpoints that is not one record to a line.
const maxDocument = 32 << 20

// KeyPEM returns public keys as OpenSSL reads them.
func KeyPEM(keys ...ed25519.PublicKey) (text []byte) {
	for _, key := range keys {
		der, _ := x509.MarshalPKIXPublicKey(key) // does not fail for such a key
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})...)
	}
	return text
}

// A key in base64, with or without the start that says in DER that it is Ed25519.
var keySyntax = regexp.MustCompile(`(?:^|[^A-Za-z0-9+/])(?:MCowBQYDK2VwAyEA)?([A-Za-z0-9+/]{43}=)`)

// ParseKeys finds public keys, in PEM or as checkpoints have them, however they were pasted.
func ParseKeys(content []byte) (keys []ed25519.PublicKey, err error) {
	source, problem := yamlfile.DecodeText(content)
	if problem != nil {
		return nil, errors.New(problem.Message)
	}
	if strings.Contains(source, "PRIVATE KEY") {
		return nil, errors.New("it is a private key (seamwall log key prints the public one)")
	}
	for _, match := range keySyntax.FindAllStringSubmatch(source, -1) {
		if key, err := eventlog.ParseKeyText(match[1]); err == nil {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no public Ed25519 key (seamwall log key prints one)")
	}
	return keys, nil
}

// ReadWitnesses finds the checkpoints in what a sink has kept: JSON that holds
// events at any depth, also within strings, and after any prefix on its lines.
func ReadWitnesses(r io.Reader) ([]*event.Event, error) {
	var found witnesses
	var document []byte
	r = io.MultiReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), strings.NewReader("\n"))
	_, err := eventlog.EachLine(r, func(line []byte) error {
		if len(document) < maxDocument && len(found.good) == 0 {
			document = append(document, line...)
		}
		found.search(line)
		return nil
	})
	if len(found.good) == 0 {
		found.search(document)
	}
	switch {
	case err != nil:
		return nil, err
	case found.forged != nil:
		return nil, fmt.Errorf("its copy of checkpoint %d has a bad signature", found.forged.Seq)
	case len(found.good) == 0:
		return nil, errors.New("it holds no checkpoint (give events in JSON, as a sink got them or as seamwall events -o json prints them)")
	}
	return found.good, nil
}

type witnesses struct {
	good   []*event.Event
	forged *event.Event
}

func (w *witnesses) search(text []byte) {
	if !bytes.Contains(text, []byte("signature")) {
		return
	}
	// A prefix, such as the journal's, may have brackets of its own.
	for _, opening := range []byte("[{") {
		at, before := bytes.IndexByte(text, opening), len(w.good)
		for values := json.NewDecoder(bytes.NewReader(text[max(at, 0):])); at >= 0; {
			var value any
			if values.Decode(&value) != nil {
				break
			}
			w.walk(value)
		}
		if len(w.good) > before {
			return
		}
	}
}

func (w *witnesses) walk(value any) {
	switch value := value.(type) {
	case string:
		w.search([]byte(value))
	case []any:
		for _, item := range value {
			w.walk(item)
		}
	case map[string]any:
		if _, is := value["checkpoint"].(map[string]any); is && value["prev"] != nil {
			line, _ := json.Marshal(value) // it has just been JSON
			if e, err := eventlog.Decode(line); err == nil && eventlog.IsSigned(e) {
				w.good = append(w.good, e)
			} else if err == nil {
				w.forged = e
			}
			return
		}
		for _, item := range value {
			w.walk(item)
		}
	}
}
