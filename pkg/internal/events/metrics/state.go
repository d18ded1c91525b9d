package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/events/sink"
)

// State is what is read from the daemon's parts at each scrape.
type State struct {
	Status client.Status
	Tasks  int
	Marks  uint64
	Maps   []Fill
	Log    eventlog.Stats
	Sinks  []sink.Stats
}

// Fill says how full one of the kernel's maps is.
type Fill struct {
	Name              string
	Entries, Capacity uint64
}

// Show adds the daemon's state to the metrics, until hide is called.
func (m *Metrics) Show(state func() State) (hide func()) {
	m.state.read.Store(&state)
	return func() { m.state.read.Store(nil) }
}

type stateCollector struct{ read atomic.Pointer[func() State] }

// Describe implements prometheus.Collector. It describes nothing, which leaves its series unchecked.
func (*stateCollector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c *stateCollector) Collect(metrics chan<- prometheus.Metric) {
	// A label, if there is one, is given as its name and its value.
	put := func(kind prometheus.ValueType) func(name, help string, value float64, label ...string) {
		return func(name, help string, value float64, label ...string) {
			half := len(label) / 2
			metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, label[:half], nil), kind, value, label[half:]...)
		}
	}
	read, gauge, counter := c.read.Load(), put(prometheus.GaugeValue), put(prometheus.CounterValue)
	passed := func(check string, ok bool) {
		gauge("seamwall_check_passed", "Whether a check passes that /readyz depends on.", flag(ok), "check", check)
	}
	if passed("daemon", read != nil); read == nil {
		return
	}
	s := (*read)()
	gauge("seamwall_tasks", "Tasks that are running.", float64(s.Tasks))
	gauge("seamwall_marked_files", "Files that the kernel holds marks for.", float64(s.Marks))
	for _, check := range s.Status.Checks {
		if check.Vital {
			passed(check.Name, check.Fault == "")
		}
	}
	for _, feature := range s.Status.Features {
		gauge("seamwall_selftest_passed", "Whether the self-test has shown a feature to work in full on this kernel.", flag(feature.Works), "feature", feature.Name)
	}
	for guard, until := range map[string]time.Time{client.FeatureEgress: s.Status.Paused.Egress, client.FeatureHandoff: s.Status.Paused.Handoff} {
		gauge("seamwall_paused", "Whether a guard only audits, on the whole node.", flag(!until.IsZero()), "guard", guard)
	}
	counter("seamwall_policy_faults_total", "Bad versions of files in the folder of policies.", float64(s.Status.PolicyFaults))
	counter("seamwall_handoff_misses_total", "Calls for which the kernel skipped a handoff program.", float64(s.Status.HandoffMisses))
	for _, fill := range s.Maps {
		gauge("seamwall_map_entries", "Entries in a map that all tasks share, counted twice a minute at most.", float64(fill.Entries), "map", fill.Name)
		gauge("seamwall_map_capacity", "Entries that the map can hold.", float64(fill.Capacity), "map", fill.Name)
	}
	counter("seamwall_events_total", "Lines written to the log.", float64(s.Log.Seq-s.Log.Began))
	counter("seamwall_events_lost_total", "Occurrences whose details are not in the log.", float64(s.Log.Lost))
	gauge("seamwall_log_size_bytes", "The size of the log.", float64(s.Log.Size))
	for _, sink := range s.Sinks {
		var lag time.Duration
		if !sink.Oldest.IsZero() {
			lag = time.Since(sink.Oldest)
		}
		gauge("seamwall_sink_lag_seconds", "The age of the oldest event that a sink is owed, or 0.", lag.Seconds(), "sink", sink.Name)
		counter("seamwall_sink_delivered_total", "Events that a sink's receiver has taken.", float64(sink.Delivered), "sink", sink.Name)
		counter("seamwall_sink_failures_total", "Deliveries that failed.", float64(sink.Failures), "sink", sink.Name)
		counter("seamwall_sink_dropped_total", "Events that a sink was owed, and will never get.", float64(sink.Dropped), "sink", sink.Name)
	}
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
