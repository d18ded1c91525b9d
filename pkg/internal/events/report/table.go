package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

const (
	maxRows  = 20_000 // that are summed apart
	maxShown = 500
	maxNodes = 64
)

// A rowKey's texts are escaped.
type rowKey struct {
	target, why, program string
	verdict              event.Verdict
}

// A row sums the events with one key.
type row struct {
	Target, Why, Program string
	Verdict              event.Verdict
	Keys                 string // that a config gained
	Count                uint64
	event.Bytes
	First time.Time
}

func (r *row) add(other *row) {
	r.Count, r.Sent, r.Received = r.Count+other.Count, r.Sent+other.Sent, r.Received+other.Received
	if r.Keys = cmp.Or(other.Keys, r.Keys); r.First.IsZero() || other.First.Before(r.First) {
		r.First = other.First
	}
}

type table struct {
	rows map[rowKey]*row
	rest row // past maxRows
}

func (t *table) add(key rowKey, e *event.Event) {
	one := row{Count: e.Count, Bytes: *cmp.Or(e.Bytes, new(event.Bytes)), First: e.Time}
	if e.File != nil {
		one.Keys = text.Clip(strings.Join(e.File.Keys.List(), ", "), 200)
	}
	if t.rows == nil {
		t.rows = map[rowKey]*row{}
	}
	if t.rows[key] == nil && len(t.rows) < maxRows {
		t.rows[key] = &row{Target: key.target, Why: key.why, Program: key.program, Verdict: key.verdict}
	}
	cmp.Or(t.rows[key], &t.rest).add(&one)
}

// A listing is a table as it is shown.
type listing struct {
	Rows  []*row
	Kinds int // distinct targets
	Rest  row // what Rows leaves out
	Total row
}

// list puts first what was refused, then what sent most, then what happened most.
func (t *table) list() listing {
	l := listing{Rest: t.rest, Total: t.rest}
	l.Rows = slices.SortedFunc(maps.Values(t.rows), func(a, b *row) int {
		return cmp.Or(cmp.Compare(b.Verdict, a.Verdict), cmp.Compare(b.Sent, a.Sent), cmp.Compare(b.Count, a.Count), a.First.Compare(b.First),
			cmp.Compare(a.Target, b.Target), cmp.Compare(a.Program, b.Program), cmp.Compare(a.Why, b.Why))
	})
	targets := map[string]bool{"": true}
	for i, r := range l.Rows {
		if l.Total.add(r); i >= maxShown {
			l.Rest.add(r)
		}
		targets[r.Target] = true
	}
	l.Rows, l.Kinds = l.Rows[:min(len(l.Rows), maxShown)], len(targets)-1
	return l
}
