package main

var health = board{
	uid: "seamwall-health", title: "Seamwall: health", about: "Whether each node's daemon enforces, records and delivers.",
	panels: []panel{
		{show: figure, width: 4, title: "Nodes", unit: "short", queries: []query{{"", `count(seamwall_build_info{NODE})`}}},
		{show: figure, width: 4, title: "Down", unit: "short", alarm: true, about: "Tasks there stay enforced, but can resolve no name.",
			queries: []query{{"", `sum(1 - up{NODE} and on (job, instance) last_over_time(seamwall_build_info[1d]))`}}},
		{show: figure, width: 4, title: "Not ready", unit: "short", alarm: true, about: "The node's /readyz says why.",
			queries: []query{{"", `sum(1 - min by (instance) (seamwall_check_passed{NODE}))`}}},
		{show: figure, width: 4, title: "Paused", unit: "short", alarm: true, about: "Nodes on which a guard only audits.",
			queries: []query{{"", `sum(max by (instance) (seamwall_paused{NODE}))`}}},
		{show: figure, width: 4, title: "Tasks", unit: "short", queries: []query{{"", `sum(seamwall_tasks{NODE})`}}},
		{show: figure, width: 4, title: "Events lost", unit: "short", alarm: true, about: "Occurrences whose details are not in the log.",
			queries: []query{{"", `sum(increase(seamwall_events_lost_total{NODE}[$__range]))`}}},

		{show: list, width: 8, title: "Self-tests", unit: "short", about: "On the node, seamwall doctor says what to change.",
			queries: []query{{"nodes that fail", `sum by (feature) (1 - seamwall_selftest_passed{NODE})`}}},
		{show: list, width: 8, title: "Versions", unit: "short", queries: []query{{"nodes", `count by (version) (seamwall_build_info{NODE})`}}},
		{show: graph, width: 8, title: "Gaps", unit: "cps", about: "Something was not enforced or recorded as asked.", queries: []query{
			{"{{reason}}", `sum by (reason) (rate(seamwall_gaps_total{NODE}[$__rate_interval]))`},
			{"skipped programs", `sum(rate(seamwall_handoff_misses_total{NODE}[$__rate_interval]))`},
		}},

		{show: graph, width: 8, title: "Time in the queue", unit: "s", about: "What the daemon adds to a lookup or a handshake.", queries: []query{
			{"median", `histogram_quantile(0.5, sum by (le) (rate(seamwall_queue_duration_seconds_bucket{NODE}[$__rate_interval])))`},
			{"p99", `histogram_quantile(0.99, sum by (le) (rate(seamwall_queue_duration_seconds_bucket{NODE}[$__rate_interval])))`},
		}},
		{show: graph, width: 8, title: "Packets in the queue", unit: "pps", queries: []query{
			{"judged", `sum(rate(seamwall_queue_duration_seconds_count{NODE}[$__rate_interval]))`},
			{"dropped", `sum(rate(seamwall_queue_drops_total{NODE}[$__rate_interval]))`},
		}},
		{show: graph, width: 8, title: "Map fill", unit: "percentunit", about: "On the fullest node. A full map refuses tasks.",
			queries: []query{{"{{map}}", `max by (map) (seamwall_map_entries{NODE} / seamwall_map_capacity{NODE})`}}},

		{show: graph, width: 8, title: "Log", unit: "cps", queries: []query{
			{"lines written", `sum(rate(seamwall_events_total{NODE}[$__rate_interval]))`},
			{"occurrences lost", `sum(rate(seamwall_events_lost_total{NODE}[$__rate_interval]))`},
		}},
		{show: graph, width: 8, title: "Sink lag", unit: "s", about: "The age of the oldest event that is not delivered. It is given up after 72 hours.",
			queries: []query{{"{{sink}}", `max by (sink) (seamwall_sink_lag_seconds{NODE})`}}},
		{show: graph, width: 8, title: "Deliveries", unit: "cps", queries: []query{
			{"{{sink}} delivered", `sum by (sink) (rate(seamwall_sink_delivered_total{NODE}[$__rate_interval]))`},
			{"{{sink}} failed", `sum by (sink) (rate(seamwall_sink_failures_total{NODE}[$__rate_interval]))`},
			{"{{sink}} dropped", `sum by (sink) (rate(seamwall_sink_dropped_total{NODE}[$__rate_interval]))`},
		}},

		{show: graph, width: 6, title: "Memory", unit: "bytes", queries: []query{{"{{instance}}", `topk(10, process_resident_memory_bytes{NODE} OURS)`}}},
		{show: graph, width: 6, title: "CPU", unit: "percentunit", queries: []query{{"{{instance}}", `topk(10, rate(process_cpu_seconds_total{NODE}[$__rate_interval]) OURS)`}}},
		{show: graph, width: 6, title: "Log size", unit: "bytes", queries: []query{{"{{instance}}", `topk(10, seamwall_log_size_bytes{NODE})`}}},
		{show: graph, width: 6, title: "Marked files", unit: "short", queries: []query{{"{{instance}}", `topk(10, seamwall_marked_files{NODE})`}}},
	},
}
