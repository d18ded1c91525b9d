package metrics

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

const (
	topShown   = 10
	topTracked = 512
	topWindow  = 5 * time.Minute
	// topTerm is how long the list stands once it is full, which bounds the series that a task can put through it.
	topTerm = time.Minute
)

var topDesc = prometheus.NewDesc("seamwall_top_denied_destinations",
	"Refusals in the last five to ten minutes, for the ten destinations with most. It may be too low among over 512.", []string{"verdict", "destination"}, nil)

type target struct {
	verdict     event.Verdict
	destination string
}

// A topList finds the most refused destinations in bounded memory, as Misra and Gries do.
type topList struct {
	mu                sync.Mutex
	current, previous map[target]uint64
	began, chosen     time.Time
	shown             []target
}

func newTopList() *topList { return &topList{current: map[target]uint64{}, began: time.Now()} }

func (t *topList) add(e *event.Event) {
	key, count := target{e.Verdict, text.Clip(describe.Target(e), 100)}, e.Count
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.turn(); t.current[key] == 0 && len(t.current) == topTracked {
		toll := count
		for _, other := range t.current {
			toll = min(toll, other)
		}
		for other := range t.current {
			if t.current[other] -= toll; t.current[other] == 0 {
				delete(t.current, other)
			}
		}
		count -= toll
	}
	if count > 0 {
		t.current[key] += count
	}
}

func (t *topList) turn() {
	if age := time.Since(t.began); age >= topWindow {
		if t.previous = t.current; age >= 2*topWindow {
			t.previous = nil
		}
		t.current, t.began = map[target]uint64{}, t.began.Add(age.Truncate(topWindow))
	}
}

// Describe implements prometheus.Collector.
func (*topList) Describe(descs chan<- *prometheus.Desc) { descs <- topDesc }

// Collect implements prometheus.Collector.
func (t *topList) Collect(metrics chan<- prometheus.Metric) {
	for key, count := range t.counts() {
		metrics <- prometheus.MustNewConstMetric(topDesc, prometheus.GaugeValue, float64(count), string(key.verdict), key.destination)
	}
}

func (t *topList) counts() map[target]uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.turn()
	counts := maps.Clone(t.current)
	for key, count := range t.previous {
		counts[key] += count
	}
	if time.Since(t.chosen) >= topTerm {
		t.shown, t.chosen = nil, time.Now()
	}
	for _, key := range slices.SortedFunc(maps.Keys(counts), func(a, b target) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a.destination, b.destination))
	}) {
		if len(t.shown) < topShown && !slices.Contains(t.shown, key) {
			t.shown = append(t.shown, key)
		}
	}
	maps.DeleteFunc(counts, func(key target, _ uint64) bool { return !slices.Contains(t.shown, key) })
	return counts
}
