package sink

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/logs/v1"
	common "go.opentelemetry.io/proto/slim/otlp/common/v1"
	logs "go.opentelemetry.io/proto/slim/otlp/logs/v1"
	resource "go.opentelemetry.io/proto/slim/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/version"
)

// An exporter posts batches as OTLP/HTTP in protobuf. OpenTelemetry's SDK would
// queue and retry in memory, where a restart loses events, so only its messages are used.
type exporter struct{ *poster }

func newExporter(c Config) *exporter {
	p := newPoster(c)
	if p.url.Path == "" || p.url.Path == "/" {
		p.url.Path = "/v1/logs"
	}
	return &exporter{p}
}

func (*exporter) most() int { return maxQueued }

func (x *exporter) send(ctx context.Context, parcels []parcel) (uint64, error) {
	var request collector.ExportLogsServiceRequest
	var scope *logs.ScopeLogs
	for i, p := range parcels {
		if i == 0 || p.Node != parcels[i-1].Node {
			var about attributes
			about.text("service.name", "seamwall")
			about.text("service.version", version.String())
			about.text("host.name", p.Node)
			scope = &logs.ScopeLogs{Scope: &common.InstrumentationScope{Name: "seamwall"}}
			request.ResourceLogs = append(request.ResourceLogs, &logs.ResourceLogs{Resource: &resource.Resource{Attributes: about}, ScopeLogs: []*logs.ScopeLogs{scope}})
		}
		scope.LogRecords = append(scope.LogRecords, recordOf(p))
	}
	body, err := proto.Marshal(&request)
	if err != nil {
		return 0, err
	}
	answer, err := x.post(ctx, http.Header{"Content-Type": {"application/x-protobuf"}}, body)
	var response collector.ExportLogsServiceResponse
	_ = proto.Unmarshal(answer, &response) // what is not one rejects nothing
	return uint64(min(max(response.GetPartialSuccess().GetRejectedLogRecords(), 0), int64(len(parcels)))), err
}

// recordOf has the line itself as the body, so that the chain can be checked from the copy.
func recordOf(p parcel) *logs.LogRecord {
	record := &logs.LogRecord{
		TimeUnixNano: uint64(p.Time.UnixNano()), ObservedTimeUnixNano: uint64(time.Now().UnixNano()), EventName: typeOf(p.Event),
		SeverityNumber: logs.SeverityNumber_SEVERITY_NUMBER_INFO, SeverityText: "INFO", Body: textValue(string(p.line)),
	}
	switch {
	case p.Kind == event.KindGap || p.Kind == event.KindHandoff && p.Verdict == event.Denied:
		record.SeverityNumber, record.SeverityText = logs.SeverityNumber_SEVERITY_NUMBER_ERROR, "ERROR"
	case p.Kind == event.KindLost || p.Verdict == event.Denied || p.Verdict == event.Audited:
		record.SeverityNumber, record.SeverityText = logs.SeverityNumber_SEVERITY_NUMBER_WARN, "WARN"
	}
	var a attributes
	a.number("seamwall.seq", p.Seq)
	a.number("seamwall.count", p.Count)
	a.text("seamwall.kind", string(p.Kind))
	a.text("seamwall.verdict", string(p.Verdict))
	a.text("seamwall.reason", string(p.Reason))
	if p.Task != nil {
		a.text("seamwall.task", p.Task.ID)
		a.text("seamwall.instance", p.Task.Instance)
		a.text("seamwall.policy", p.Task.Policy)
		for _, key := range slices.Sorted(maps.Keys(p.Task.Labels)) {
			a.text("seamwall.label."+key, p.Task.Labels[key])
		}
	}
	a.text("seamwall.baseline", p.Baseline)
	if p.Process != nil {
		a.number("process.pid", uint64(p.Process.PID))
		a.text("process.executable.path", p.Process.Exe)
	}
	if to := p.Destination; to != nil {
		if a.text("server.address", to.Name); to.Address.IsValid() {
			a.text("network.peer.address", to.Address.String())
		}
		if a.text("network.transport", to.Protocol); to.Port != 0 {
			a.number("server.port", uint64(to.Port))
		}
	}
	if p.File != nil {
		a.text("file.path", p.File.Path)
		a.text("seamwall.use", p.File.Use)
	}
	record.Attributes = a
	return record
}

type attributes []*common.KeyValue

func (a *attributes) text(key, value string) {
	if value != "" {
		*a = append(*a, &common.KeyValue{Key: key, Value: textValue(value)})
	}
}

func (a *attributes) number(key string, value uint64) {
	*a = append(*a, &common.KeyValue{Key: key, Value: &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: int64(value)}}})
}

func textValue(s string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: strings.ToValidUTF8(s, "\ufffd")}}
}
