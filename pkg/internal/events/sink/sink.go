// Package sink delivers the log's events elsewhere, each at least once. A sink
// reads the log at its own pace, so it can delay nothing else.
package sink

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"slices"

	"github.com/seamwall/seamwall/pkg/event"
)

// Type is a way of delivering.
type Type string

// The types.
const (
	Stdout  Type = "stdout"
	Webhook Type = "webhook"
	OTLP    Type = "otlp"
)

// A Config describes one sink.
type Config struct {
	Name string // under which its place in the log is stored
	Type Type

	URL        *url.URL
	Roots      *x509.CertPool // nil for the system's
	Headers    map[string]Value
	SecretFile string // of a webhook

	Kinds       []event.Kind
	Verdicts    []event.Verdict
	Checkpoints bool // whatever Kinds and Verdicts say
	FromStart   bool // a new sink gets what is already in the log
}

func (c *Config) wants(e *event.Event) bool {
	named := slices.Contains(c.Kinds, e.Kind)
	return c.Checkpoints && e.Kind == event.KindCheckpoint || named && e.Verdict == "" ||
		(len(c.Kinds) == 0 || named) && (len(c.Verdicts) == 0 || slices.Contains(c.Verdicts, e.Verdict))
}

// A parcel is an event with its line, which has no newline.
type parcel struct {
	*event.Event
	line []byte
}

// A courier hands parcels to a receiver.
type courier interface {
	// most is how many it takes at once.
	most() int
	// send returns how many of them the receiver has thrown away for good, as only OTLP's can.
	send(ctx context.Context, parcels []parcel) (rejected uint64, err error)
}

func newCourier(c Config) (courier, error) {
	switch c.Type {
	case Stdout:
		return &printer{os.Stdout}, nil
	case Webhook:
		return &webhook{newPoster(c), c.SecretFile}, nil
	case OTLP:
		return newExporter(c), nil
	}
	return nil, fmt.Errorf("unknown type of sink %q", c.Type)
}
