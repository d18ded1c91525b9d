package report

import (
	"fmt"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

const minBars, maxBars = 10, 96

// traffic sums bytes in steps that double as the task goes on.
type traffic struct {
	began time.Time
	step  time.Duration
	sums  []event.Bytes
}

// reach returns the step that a time is in.
func (t *traffic) reach(at time.Time) *event.Bytes {
	since := max(at.Sub(t.began), 0) // the clock can be set back
	for ; since/t.step >= maxBars; t.step *= 2 {
		merged := make([]event.Bytes, (len(t.sums)+1)/2)
		for i, sum := range t.sums {
			merged[i/2].Sent += sum.Sent
			merged[i/2].Received += sum.Received
		}
		t.sums = merged
	}
	i := int(since / t.step)
	t.sums = append(t.sums, make([]event.Bytes, max(0, i+1-len(t.sums)))...)
	return &t.sums[i]
}

func (t *traffic) add(at time.Time, bytes event.Bytes) {
	sum := t.reach(at)
	sum.Sent, sum.Received = sum.Sent+bytes.Sent, sum.Received+bytes.Received
}

// A chart is one direction's bars, in an area of 1000 by 100.
type chart struct {
	Name, Peak string
	Bars       []bar
}

type bar struct {
	X, Y, Width, Height float64
	Title               string
}

// chart has a scale of its own, or a download would flatten what was sent.
func (t *traffic) chart(name string, of func(event.Bytes) uint64) chart {
	var peak uint64
	for _, sum := range t.sums {
		peak = max(peak, of(sum))
	}
	c, width := chart{Name: name, Peak: text.Bytes(peak)}, 1000/float64(len(t.sums))
	for i, sum := range t.sums {
		if height := max(100*float64(of(sum))/float64(max(peak, 1)), 2); of(sum) > 0 {
			title := fmt.Sprintf("%s: %s", timeText(t.began.Add(time.Duration(i)*t.step)), text.Bytes(of(sum)))
			c.Bars = append(c.Bars, bar{(float64(i) + 0.1) * width, 100 - height, 0.8 * width, height, title})
		}
	}
	return c
}
