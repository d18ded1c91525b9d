package bench

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/policy"
	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// A requester keeps one connection, to an upstream or to the gateway.
type requester struct {
	*http.Client
	base, key string
}

func direct(u *h.Upstream) requester {
	return requester{&http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: h.Bed.Web.Roots}}}, "https://" + u.Host, h.Secret}
}

func throughGateway(b *testing.B, point h.Point, u *h.Upstream) requester {
	h.At = point
	defer func() { h.At = h.AtCgroup }()
	task := h.Shared.Task(b, "")
	policies, _, err := policy.Parse("bench", []byte("spec: {credentials: "+u.Credential("* /*")+"}"))
	h.Must(b, err)
	attached, err := h.Shared.Client.Attach(b.Context(), task.ID, client.AttachSpec{Policy: policies[0]})
	h.Must(b, err)
	return requester{&http.Client{Transport: &http.Transport{DialContext: task.Dialer().DialContext}}, attached.Variables["API_URL"], attached.Variables["API_KEY"]}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

// time returns the seconds of a request that sends one size, and asks for another.
func (r requester) time(b *testing.B, up, down int64) float64 {
	request, err := http.NewRequest(http.MethodPost, fmt.Sprint(r.base, "/sized?n=", down), io.LimitReader(zeros{}, up))
	h.Must(b, err)
	request.ContentLength = up
	request.Header.Set("X-Api-Key", r.key)
	began := time.Now()
	response, err := r.Do(request)
	h.Must(b, err)
	got, err := io.Copy(io.Discard, response.Body)
	took := time.Since(began).Seconds()
	h.Must(b, err, response.Body.Close(), h.Unless(got == down && response.StatusCode == http.StatusOK, response.Status))
	return took
}

func sizedUpstream(b *testing.B) *h.Upstream {
	u := h.NewUpstream(b)
	h.Bed.DNS.Set(u.Host + ". 60 A " + bed.V4.OK)
	u.HandleFunc("/sized", func(w http.ResponseWriter, r *http.Request) {
		var size int64
		_, _ = fmt.Sscan(r.URL.Query().Get("n"), &size)
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.CopyN(w, zeros{}, size)
	})
	return u
}

func BenchmarkGatewayRequest(b *testing.B) {
	for _, point := range points[:2] {
		b.Run(string(point), func(b *testing.B) {
			u := sizedUpstream(b)
			requesters := []requester{direct(u), direct(u), throughGateway(b, point, u)}
			took := race(b, 1, len(requesters), func(i int) float64 { return requesters[i].time(b, 1024, 1024) })
			b.ReportMetric(median(took[0])*1e9, "ns/op")
			b.ReportMetric(paired(took[1], took[0], ratio), "control-time")
			b.ReportMetric(paired(took[2], took[0], ratio), "seamwall-time")
			b.ReportMetric(paired(took[2], took[0], difference)*1e6, "added-µs")
		})
	}
}

// BenchmarkOnceGatewayBody sets the daemon's peak under a gibibyte each way against that under a mebibyte.
func BenchmarkOnceGatewayBody(b *testing.B) {
	u := sizedUpstream(b)
	gateway := throughGateway(b, h.AtCgroup, u)
	peak := func(size int64) (seconds, mebibytes float64) {
		h.Must(b, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", h.Shared.PID()), []byte("5"), 0))
		return gateway.time(b, size, size), memory(b, h.Shared, "VmHWM")
	}
	_, small := peak(1 << 20)
	took, large := peak(1 << 30)
	b.ReportMetric(took*1e9, "ns/op")
	b.ReportMetric(direct(u).time(b, 1<<30, 1<<30)/took, "seamwall-throughput")
	b.ReportMetric(large, "peak-MiB")
	b.ReportMetric(large/small, "GiB/MiB-peak")
}
