package sink

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/seamwall/seamwall/pkg/event"
)

// A webhook posts each event by itself, as the Standard Webhooks specification says.
type webhook struct {
	*poster
	secretFile string
}

func (*webhook) most() int { return 1 }

// typeOf returns a name like seamwall.handoff.denied, or seamwall.task.ended.
func typeOf(e *event.Event) string {
	name := "seamwall." + string(e.Kind)
	if e.Kind == event.KindCheckpoint || e.Kind == event.KindLost {
		return name
	}
	return name + "." + strings.ReplaceAll(cmp.Or(string(e.Verdict), string(e.Reason)), "-", "_")
}

func (w *webhook) send(ctx context.Context, parcels []parcel) (uint64, error) {
	p, now := parcels[0], time.Now()
	body, err := json.Marshal(struct {
		Type      string          `json:"type"`
		Timestamp time.Time       `json:"timestamp"`
		Data      json.RawMessage `json:"data"`
	}{typeOf(p.Event), p.Time, p.line})
	if err != nil {
		return 0, err
	}
	keys, err := ReadSecrets(w.secretFile)
	if err != nil {
		return 0, err
	}
	// The same at every try, and unlike that of any other node's event.
	id := fmt.Sprintf("evt_%.16x", sha256.Sum256(p.line))
	signatures := make([]string, len(keys))
	for i, key := range keys {
		signer, err := standardwebhooks.NewWebhookRaw(key)
		if err == nil {
			signatures[i], err = signer.Sign(id, now, body)
		}
		if err != nil {
			return 0, err
		}
	}
	header := http.Header{"Content-Type": {"application/json"}}
	header.Set(standardwebhooks.HeaderWebhookID, id)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	_, err = w.post(ctx, header, body)
	return 0, err
}
