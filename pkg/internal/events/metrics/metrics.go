// Package metrics counts events for Prometheus, and shows the daemon's state.
package metrics

import (
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/seamwall/seamwall/pkg/internal/version"
)

// Metrics is safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry

	flows, questions, handoffs, sockets, limits, bytes, gaps, requests *prometheus.CounterVec

	lastHandoff *prometheus.GaugeVec
	queueTime   prometheus.Histogram
	queueDrops  prometheus.Counter
	top         *topList
	state       stateCollector

	mu       sync.Mutex
	tenants  *tenants
	policies map[string]time.Time // that have series, and when each last had an event
}

// New returns metrics that have counted nothing. A few have the labels of tasks that VetLabels has passed.
func New(labels ...string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), top: newTopList(), policies: map[string]time.Time{}}
	with := promauto.With(m.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m.tenants = newTenants(with, labels)
	m.flows = counter("seamwall_flows_total", "Connections and datagrams, and the lookups that were refused before one began.", "verdict", "reason", "policy")
	m.questions = counter("seamwall_dns_questions_total", "DNS questions.", "verdict", "policy")
	m.handoffs = counter("seamwall_handoffs_total", "Uses of files that tasks wrote.", "verdict", "use", "policy")
	m.sockets = counter("seamwall_host_sockets_total", "Tasks' attempts on Unix sockets of the host that their policies do not list.", "verdict", "policy")
	m.limits = counter("seamwall_limits_total", "Packets and calls that were over a quota, a rate, a budget or a TTL.", "verdict", "reason", "policy")
	m.bytes = counter("seamwall_bytes_total", "TCP and UDP payload that tasks sent and received.", "direction", "policy")
	m.requests = counter("seamwall_requests_total", "Requests through the gateway.", "verdict", "reason", "policy")
	m.gaps = counter("seamwall_gaps_total", "Times that something was not enforced or recorded as asked.", "reason")
	for _, reason := range gapReasons {
		m.gaps.WithLabelValues(string(reason))
	}
	m.lastHandoff = with.NewGaugeVec(prometheus.GaugeOpts{
		Name: "seamwall_last_handoff_timestamp_seconds", Help: "When a handoff was last seen, or 0. Unlike a counter's increase, it shows one from before the first scrape.",
	}, []string{"verdict", "use", "policy"})
	m.queueTime = with.NewHistogram(prometheus.HistogramOpts{
		Name: "seamwall_queue_duration_seconds", Help: "From when the daemon gets a question or a hello until it has judged it.",
		Buckets: []float64{50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 10e-3, 50e-3, 250e-3, 1},
	})
	m.queueDrops = with.NewCounter(prometheus.CounterOpts{Name: "seamwall_queue_drops_total", Help: "Packets that found their task's queue in the daemon full."})
	with.NewGaugeVec(prometheus.GaugeOpts{Name: "seamwall_build_info", Help: "Always 1."}, []string{"version"}).WithLabelValues(version.String()).Set(1)
	m.registry.MustRegister(m.top, &m.state, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, Timeout: 10 * time.Second})
}

// Served notes how long a packet spent in the daemon's queue.
func (m *Metrics) Served(took time.Duration) { m.queueTime.Observe(took.Seconds()) }

// Dropped notes a packet for which the queue had no room.
func (m *Metrics) Dropped() { m.queueDrops.Inc() }
