package api

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/fault"
)

func parseEventQuery(values url.Values) (client.EventQuery, error) {
	q := client.EventQuery{Filter: event.Filter{Task: values.Get("task"), Kind: event.Kind(values.Get("kind")), Verdict: event.Verdict(values.Get("verdict"))}}
	q.Reason, q.Policy = event.Reason(values.Get("reason")), values.Get("policy")
	var errs [5]error
	q.Until, errs[4] = time.Parse(time.RFC3339Nano, cmp.Or(values.Get("until"), "0001-01-01T00:00:00Z"))
	q.Since, errs[0] = time.Parse(time.RFC3339Nano, cmp.Or(values.Get("since"), "0001-01-01T00:00:00Z"))
	q.After, errs[1] = strconv.ParseUint(cmp.Or(values.Get("after"), "0"), 10, 64)
	q.Last, errs[2] = strconv.Atoi(cmp.Or(values.Get("last"), "0"))
	q.Follow, errs[3] = strconv.ParseBool(cmp.Or(values.Get("follow"), "false"))
	if q.Last < 0 {
		return q, errors.New("last must not be negative")
	}
	return q, errors.Join(errs[:]...)
}

func (a *Server) streamEvents(w http.ResponseWriter, r *http.Request) {
	q, err := parseEventQuery(r.Form)
	if err != nil {
		respond(w, nil, fault.Invalid.Of(err))
		return
	}
	a.Log.Sync(logPatience)
	w.Header().Set("Content-Type", "application/jsonl")
	caller, reader := callerOf(r), eventlog.NewReader(a.Layout.Events(), q.Filter)
	reader.Only = func(e *event.Event) bool { return caller.sees(e.Task) || caller.sees(e.Peer) }
	reader.Brief = caller.UID == 0
	send := func(_ *event.Event, line []byte) error {
		_, err := w.Write(line)
		return err
	}
	if q.Follow {
		err = a.Log.Follow(r.Context(), reader, q.Last, send, w.(http.Flusher).Flush)
	} else {
		err = reader.Read(q.Last, send)
	}
	if err != nil {
		panic(http.ErrAbortHandler) // so that the stream does not look complete
	}
}

func (a *Server) checkpoint(*http.Request) (any, error) {
	a.Flush()
	seq, err := a.Log.Checkpoint()
	return client.Signed{Seq: seq}, err
}
