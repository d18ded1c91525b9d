package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

// blockedBy leaves out the many series that stay at 0.
func blockedBy(label string) []query {
	return []query{{"{{" + label + "}}", `sum by (` + label + `) (rate(seamwall_flows_total{BLOCKED}[$__rate_interval]))` +
		` and sum by (` + label + `) (increase(seamwall_flows_total{BLOCKED}[$__range] @ end())) > 0`}}
}

var blockedFlows = board{
	uid: "seamwall-flows", title: "Seamwall: blocked flows", about: "What sandboxes were refused, what they handed off, and what they sent.",
	variables: []cog.Builder[dashboard.VariableModel]{
		choice("policy", "Policy", `label_values(seamwall_flows_total{instance=~"$node"}, policy)`).AllValue(".*"),
		choice("verdict", "Verdict", `label_values(seamwall_flows_total{verdict!="allowed"}, verdict)`).AllValue("denied|audited").
			Description("Audited is what passed, and would have been denied."),
		choice("tenant", "Tenant", `label_values(seamwall_tenant_tasks_total{instance=~"$node"}, tenant)`).AllValue(".*").
			Description("It narrows the panels that name a tenant, and needs metrics.labels: [tenant]."),
		dashboard.NewDatasourceVariableBuilder("logs").Label("Log store").Type(*logStore.Type),
		dashboard.NewTextBoxVariableBuilder("host").Label("Node in the log store").DefaultValue(dashboard.StringOrMap{String: new(".*")}).
			Description("A pattern for the name on its events, which need not be Prometheus's."),
	},
	panels: []panel{
		{show: figure, width: 6, title: "Blocked flows", unit: "short", about: "Connections, datagrams and lookups, over the dashboard's time.",
			queries: []query{{"", `sum(increase(seamwall_flows_total{BLOCKED}[$__range]))`}}},
		{show: figure, width: 6, title: "Handoffs", unit: "short", alarm: true, about: "Uses by the host of files that tasks wrote, but for scripts.",
			queries: []query{{"", `sum(increase(seamwall_handoffs_total{BLOCKED,use=~"exec|library|startup|config"}[$__range]))`}}},
		{show: figure, width: 6, title: "Bytes out", unit: "bytes",
			queries: []query{{"", `sum(increase(seamwall_bytes_total{TASKS,direction="sent"}[$__range]))`}}},
		{show: figure, width: 6, title: "Tasks", unit: "short", queries: []query{{"", `sum(seamwall_tasks{NODE})`}}},

		{show: graph, width: 8, title: "Blocked, by reason", unit: "cps", queries: blockedBy("reason")},
		{show: graph, width: 8, title: "Blocked, by policy", unit: "cps", queries: blockedBy("policy")},
		{show: graph, width: 8, title: "Blocked, by node", unit: "cps", about: "The ten nodes with most.", queries: []query{{"{{instance}}",
			`sum by (instance) (rate(seamwall_flows_total{BLOCKED}[$__rate_interval]))` +
				` and topk(10, sum by (instance) (increase(seamwall_flows_total{BLOCKED}[$__range] @ end())) > 0)`}}},

		{show: list, width: 12, title: "Top blocked destinations", unit: "short",
			about:   "Each node shows its top ten, whatever the policy. The figure is the most in any five to ten minutes. Tasks chose these names.",
			queries: []query{{"refusals", `topk(20, sum by (destination, verdict) (max_over_time(seamwall_top_denied_destinations{NODE,verdict=~"$verdict"}[$__range])))`}}},
		{show: list, width: 12, title: "Latest handoffs", unit: "dateTimeFromNow", about: "On the node, seamwall events --kind handoff names the file and the consumer.",
			queries: []query{{"last seen", `topk(20, max by (instance, policy, use, verdict) (max_over_time(seamwall_last_handoff_timestamp_seconds{BLOCKED}[$__range])) > 0) * 1000`}}},

		{show: graph, width: 12, title: "Refusals, by tenant", unit: "cps",
			queries: []query{{"{{tenant}}", `sum by (tenant) (rate(seamwall_tenant_refusals_total{TENANT,verdict=~"$verdict"}[$__rate_interval]))`}}},
		{show: graph, width: 12, title: "Bytes out, by tenant", unit: "Bps",
			queries: []query{{"{{tenant}}", `sum by (tenant) (rate(seamwall_tenant_bytes_total{TENANT,direction="sent"}[$__rate_interval]))`}}},
		{show: logList, width: 24, title: "Which tenant tried what, and where", about: "From VictoriaLogs. Tasks chose these names.", queries: []query{{"",
			"service.name:=seamwall seamwall.verdict:~`^(${verdict:regex})$` seamwall.label.tenant:~`^(${tenant:regex})$` host.name:~`^(${host:raw})$`" +
				" | stats by (seamwall.label.tenant, host.name, server.address, network.peer.address, seamwall.reason) sum(seamwall.count) tries | sort by (tries desc) limit 100"}}},

		{show: graph, width: 12, title: "Handoffs, by use", unit: "cps", queries: []query{{"{{use}}, {{verdict}}",
			`sum by (use, verdict) (rate(seamwall_handoffs_total{BLOCKED}[$__rate_interval])) and sum by (use, verdict) (increase(seamwall_handoffs_total{BLOCKED}[$__range] @ end())) > 0`}}},
		{show: graph, width: 12, title: "Bytes out, by policy", unit: "Bps",
			queries: []query{{"{{policy}}", `sum by (policy) (rate(seamwall_bytes_total{TASKS,direction="sent"}[$__rate_interval]))`}}},

		{show: graph, width: 12, title: "Lookups", unit: "cps",
			queries: []query{{"{{verdict}}", `sum by (verdict) (rate(seamwall_dns_questions_total{TASKS}[$__rate_interval]))`}}},
		{show: graph, width: 12, title: "Limits and host sockets", unit: "cps", about: "Packets and calls over a quota, rate, budget or TTL, and attempts on the host's Unix sockets.", queries: []query{
			{"{{reason}}", `sum by (reason) (rate(seamwall_limits_total{BLOCKED}[$__rate_interval]))`},
			{"host socket", `sum(rate(seamwall_host_sockets_total{BLOCKED}[$__rate_interval]))`},
		}},
	},
}
