package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// errDamaged comes after all the events that could be read.
var errDamaged = errors.New("some lines of the log could not be read (see seamwall log verify)")

// A reading is a way through the log.
type reading struct {
	client.EventQuery
	brief    bool         // the visitor needs only the line
	unsigned bool         // leave the checkpoints out
	idle     func() error // if set, called before waiting for more
}

func (in instance) eachEvent(c *cli.Context, q client.EventQuery, visit eventlog.Visitor) error {
	return in.read(c, reading{EventQuery: q}, visit)
}

// read reads the files, and so needs no daemon. Only root may; others get their own tasks' events from the API.
func (in instance) read(c *cli.Context, r reading, visit eventlog.Visitor) error {
	if r.idle == nil {
		r.idle = func() error { return nil }
	}
	if os.Geteuid() != 0 {
		return in.readFromDaemon(c, r, visit)
	}
	reader, damaged := eventlog.NewReader(in.layout.Events(), r.Filter), 0
	if reader.Brief = r.brief; r.unsigned {
		reader.Only = func(e *event.Event) bool { return e.Kind != event.KindCheckpoint }
	}
	reader.Damaged = func(err error) {
		if damaged++; damaged <= 5 {
			fmt.Fprintln(os.Stderr, "seamwall: warning:", text.Escape(err.Error()))
		}
	}
	err := reader.Read(r.Last, visit)
	for noteEarlier(reader.Earlier); r.Follow && err == nil; err = reader.Read(0, visit) {
		if err := r.idle(); err != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
	if err == nil && damaged > 0 {
		err = errDamaged
	}
	return err
}

// readFromDaemon resumes a stream that a restart of the daemon has ended.
func (in instance) readFromDaemon(c *cli.Context, r reading, visit eventlog.Visitor) error {
	for ; ; time.Sleep(200 * time.Millisecond) {
		for e, err := range in.Events(c.Context, r.EventQuery) {
			if err != nil && (!r.Follow || errors.As(err, new(*client.Error))) {
				return err
			} else if err != nil {
				break
			}
			line, _ := json.Marshal(e) // it has just been JSON
			if err := cmp.Or(visit(e, append(line, '\n')), r.idle()); err != nil {
				return err
			}
			r.After, r.Last = e.Seq, 0
		}
		if !r.Follow {
			return nil
		}
	}
}
