// Package evidence checks the log, and writes and checks bundles of it for auditors.
package evidence

import (
	"fmt"
	"time"
)

// maxFindings bounds what is kept of a log that is broken throughout.
const maxFindings = 100

// Problem is the kind of a Finding.
type Problem string

// The problems.
const (
	Edited    Problem = "edited"    // a line is not the one that the chain or a signature has
	Missing   Problem = "missing"   // events are gone from the start or the middle
	Cut       Problem = "cut"       // events are gone from the end
	Damaged   Problem = "damaged"   // a line or a file cannot be read as what it should be
	Misplaced Problem = "misplaced" // an event is repeated or out of order
	OtherKey  Problem = "other-key" // a signature is good, but not by a trusted key
	Altered   Problem = "altered"   // the daemon noticed a change, and logged it
)

// A Finding is one thing that is wrong. It concerns the events from First to Last.
type Finding struct {
	Problem Problem `json:"problem"`
	First   uint64  `json:"first"`
	Last    uint64  `json:"last"`
	Message string  `json:"message"`
}

// A Result describes the events that were checked.
type Result struct {
	Node        string    `json:"node"`
	Key         string    `json:"key"` // of the last good signature
	First       uint64    `json:"first"`
	Last        uint64    `json:"last"`
	Began       time.Time `json:"began,omitzero"`
	Ended       time.Time `json:"ended,omitzero"`
	Events      uint64    `json:"events"`
	Checkpoints uint64    `json:"checkpoints"`
	Unsigned    uint64    `json:"unsigned"`  // events after the last good signature
	Witnessed   uint64    `json:"witnessed"` // the last event that a checkpoint kept elsewhere vouches for
	Gaps        uint64    `json:"gaps"`      // events that say that enforcement or the record was not whole
	Findings    []Finding `json:"findings"`
	Omitted     uint64    `json:"omitted,omitempty"` // findings past the limit
}

func (r *Result) findf(problem Problem, first, last uint64, format string, args ...any) {
	if len(r.Findings) == maxFindings {
		r.Omitted++
		return
	}
	r.Findings = append(r.Findings, Finding{problem, first, last, fmt.Sprintf(format, args...)})
}

// OK reports whether nothing was found.
func (r *Result) OK() bool { return len(r.Findings) == 0 && r.Omitted == 0 }

// span puts a range of events as the subject of a sentence.
func span(first, last uint64) string {
	if first == last {
		return fmt.Sprintf("event %d is", first)
	}
	return fmt.Sprintf("events %d to %d are", first, last)
}
