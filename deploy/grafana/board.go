package main

import (
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

var source = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

// A board is a dashboard. The widths of its panels add up to rows of 24.
type board struct {
	uid, title, about string
	variables         []cog.Builder[dashboard.VariableModel]
	panels            []panel
}

type panel struct {
	show         func(p panel, id uint32) cog.Builder[dashboard.Panel]
	width        uint32
	title, about string
	unit         string
	alarm        bool // anything above 0 is bad
	queries      []query
}

type query struct{ legend, expr string }

// The selectors that a query can name in capitals.
var selectors = strings.NewReplacer(
	"NODE", `instance=~"$node"`,
	"TASKS", `instance=~"$node",policy=~"$policy"`,
	"BLOCKED", `instance=~"$node",policy=~"$policy",verdict=~"$verdict"`,
	"TENANT", `instance=~"$node",tenant=~"$tenant"`,
	// Other programs have Go's metrics too.
	"OURS", `and on (job, instance) seamwall_build_info`,
)

// build makes the classic model, as every Grafana imports and provisions that, and only the latest its successor.
func (b board) build() (any, error) {
	builder := dashboard.NewDashboardBuilder(b.title). //nolint:staticcheck // see above
								Uid(b.uid).Description(b.about).Tags([]string{"seamwall"}).Time("now-1h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
								Link(dashboard.NewDashboardLinkBuilder("Seamwall").Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{"seamwall"}).KeepTime(true)).
								WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
								WithVariable(choice("node", "Node", "label_values(seamwall_build_info, instance)").AllValue(".*"))
	for _, variable := range b.variables {
		builder.WithVariable(variable)
	}
	for i, p := range b.panels {
		builder.WithPanel(p.show(p, uint32(i+1)))
	}
	return builder.Build()
}

func choice(name, label, values string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(name).Label(label).Datasource(source).Query(dashboard.StringOrMap{String: &values}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).Multi(true).IncludeAll(true).
		Current(dashboard.VariableOption{Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: dashboard.StringOrArrayOfString{String: new("$__all")}})
}

func (p panel) targets(shape func(*prometheus.DataqueryBuilder) *prometheus.DataqueryBuilder) (targets []cog.Builder[variants.Dataquery]) {
	for i, q := range p.queries {
		target := prometheus.NewDataqueryBuilder().Datasource(source).RefId(string(rune('A' + i))).Expr(selectors.Replace(q.expr)).LegendFormat(q.legend)
		targets = append(targets, shape(target))
	}
	return targets
}

func figure(p panel, id uint32) cog.Builder[dashboard.Panel] {
	steps := []dashboard.Threshold{{Color: "text"}}
	if p.alarm {
		steps = append(steps, dashboard.Threshold{Color: "red", Value: new(0.5)})
	}
	return stat.NewPanelBuilder().Id(id).Title(p.title).Description(p.about).Span(p.width).Height(4).Unit(p.unit).Decimals(0).Datasource(source).
		Targets(p.targets((*prometheus.DataqueryBuilder).Instant)).GraphMode(common.BigValueGraphModeNone).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		Thresholds(dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).Steps(steps))
}

func graph(p panel, id uint32) cog.Builder[dashboard.Panel] {
	return timeseries.NewPanelBuilder().Id(id).Title(p.title).Description(p.about).Span(p.width).Height(8).Unit(p.unit).Min(0).NoValue("none").Datasource(source).
		Targets(p.targets((*prometheus.DataqueryBuilder).Range)).FillOpacity(15).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
}

var logStore = common.DataSourceRef{Type: new("victoriametrics-logs-datasource"), Uid: new("${logs}")}

// logList has a column for each field that its query, in LogsQL, gives.
func logList(p panel, id uint32) cog.Builder[dashboard.Panel] {
	target := variants.NewUnknownDataqueryBuilderFromObject(variants.UnknownDataquery{"refId": "A", "datasource": logStore, "queryType": "instant", "expr": p.queries[0].expr})
	return table.NewPanelBuilder().Id(id).Title(p.title).Description(p.about).Span(p.width).Height(8).NoValue("none").Datasource(logStore).WithTarget(target).
		WithTransformation(dashboard.DataTransformerConfig{Id: "extractFields", Options: map[string]any{"source": "labels", "replace": true}})
}

// list has a column for each label, and one for the value, which its query's legend names.
func list(p panel, id uint32) cog.Builder[dashboard.Panel] {
	value := p.queries[0].legend
	return table.NewPanelBuilder().Id(id).Title(p.title).Description(p.about).Span(p.width).Height(8).NoValue("none").Datasource(source).
		Targets(p.targets(func(q *prometheus.DataqueryBuilder) *prometheus.DataqueryBuilder {
			return q.Instant().Format(prometheus.PromQueryFormatTable)
		})).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: map[string]any{
			"excludeByName": map[string]bool{"Time": true}, "renameByName": map[string]string{"Value": value, "instance": "node"},
		}}).
		OverrideByName(value, []dashboard.DynamicConfigValue{{Id: "unit", Value: p.unit}}).
		SortBy([]cog.Builder[common.TableSortByFieldState]{common.NewTableSortByFieldStateBuilder().DisplayName(value).Desc(true)})
}
