package metrics

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// maxTenants bounds the combinations of the chosen labels' values, as maxPolicies does the policies.
const maxTenants = 256

// tenants are the few counters that have tasks' own labels.
type tenants struct {
	keys                                 []string
	starts, refusals, bytes, quarantines *prometheus.CounterVec
	lastQuarantine                       *prometheus.GaugeVec
	seen                                 map[string]time.Time // by their values, joined
}

var notInName = regexp.MustCompile(`^[^A-Za-z]+|[^A-Za-z0-9_]`)

func labelNames(keys []string) (names []string) {
	for _, key := range keys {
		names = append(names, strings.TrimLeft(notInName.ReplaceAllString(key, "_"), "_"))
	}
	return names
}

// VetLabels refuses tasks' labels that Prometheus could not tell apart.
func VetLabels(keys []string) error {
	taken := []string{"", "verdict", "direction", "instance", "job"}
	for i, name := range labelNames(keys) {
		if slices.Contains(taken, name) {
			return fmt.Errorf("the label %q would be called %q in a metric, which is taken", keys[i], name)
		}
		taken = append(taken, name)
	}
	return nil
}

func newTenants(with promauto.Factory, keys []string) *tenants {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append(labelNames(keys), labels...))
	}
	t := &tenants{
		keys: keys, seen: map[string]time.Time{},
		starts:      counter("seamwall_tenant_tasks_total", "Tasks that have started or been resumed."),
		refusals:    counter("seamwall_tenant_refusals_total", "Refusals of every kind, but for a rate.", "verdict"),
		bytes:       counter("seamwall_tenant_bytes_total", "TCP and UDP payload.", "direction"),
		quarantines: counter("seamwall_quarantines_total", "Times that a task was put in quarantine."),
		lastQuarantine: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "seamwall_last_quarantine_timestamp_seconds", Help: "When a task was last put in quarantine, or 0.",
		}, labelNames(keys)),
	}
	t.admit(make([]string, len(keys)))
	return t
}

func (t *tenants) observe(e *event.Event) {
	values := make([]string, len(t.keys))
	for i, key := range t.keys {
		values[i] = text.Clip(e.Task.Labels[key], 100)
	}
	values = slices.Clip(t.admit(values))
	if e.Bytes != nil && e.Verdict != event.Denied {
		t.bytes.WithLabelValues(append(values, "sent")...).Add(float64(e.Bytes.Sent))
		t.bytes.WithLabelValues(append(values, "received")...).Add(float64(e.Bytes.Received))
	}
	switch {
	case slices.Contains(refusing, e.Verdict) && e.Reason != event.ReasonRate:
		t.refusals.WithLabelValues(append(values, string(e.Verdict))...).Add(float64(e.Count))
	case e.Kind == event.KindTask && e.Reason == event.ReasonStarted:
		t.starts.WithLabelValues(values...).Inc()
	case e.Kind == event.KindAdmin && e.Reason == event.ReasonQuarantined:
		t.quarantines.WithLabelValues(values...).Inc()
		t.lastQuarantine.WithLabelValues(values...).SetToCurrentTime()
	}
}

// admit returns the values under which a task is counted.
func (t *tenants) admit(values []string) []string {
	other := slices.Repeat([]string{OtherPolicy}, len(values))
	key := strings.Join(values, "\x00") // which Clip leaves in none
	_, known := t.seen[key]
	if !known && len(t.seen) >= maxTenants && !slices.Equal(values, other) && !t.evict() {
		return t.admit(other)
	}
	if t.seen[key] = time.Now(); known {
		return values
	}
	values = slices.Clip(values)
	t.starts.WithLabelValues(values...)
	t.quarantines.WithLabelValues(values...)
	t.lastQuarantine.WithLabelValues(values...)
	for _, verdict := range refusing {
		t.refusals.WithLabelValues(append(values, string(verdict))...)
	}
	t.bytes.WithLabelValues(append(values, "sent")...)
	t.bytes.WithLabelValues(append(values, "received")...)
	return values
}

func (t *tenants) evict() bool {
	for key, last := range t.seen {
		if time.Since(last) < policyIdle {
			continue
		}
		delete(t.seen, key)
		labels, names := prometheus.Labels{}, labelNames(t.keys)
		for i, value := range strings.Split(key, "\x00") {
			labels[names[i]] = value
		}
		for _, vec := range []*prometheus.MetricVec{t.starts.MetricVec, t.refusals.MetricVec, t.bytes.MetricVec, t.quarantines.MetricVec, t.lastQuarantine.MetricVec} {
			vec.DeletePartialMatch(labels)
		}
		return true
	}
	return false
}
