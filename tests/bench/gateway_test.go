package bench

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/policy"
	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// A requester keeps one connection of HTTP/1.1 over TLS, to an upstream under its own name.
type requester struct {
	name string
	*http.Client
	base, key string
}

func newRequester(name string, u *h.Upstream, ca []byte, transport *http.Transport) requester {
	transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(ca)
	return requester{name, &http.Client{Transport: transport}, "https://" + u.Host, h.Secret}
}

func contentOf(b *testing.B, file string) []byte {
	content, err := os.ReadFile(file)
	h.Must(b, err)
	return content
}

func direct(b *testing.B, u *h.Upstream) requester {
	return newRequester("control", u, contentOf(b, h.Bed.Web.CertFile), new(http.Transport))
}

// Each go-between does one job: it allows only POST /sized, and puts the secret in.

func throughGateway(b *testing.B, point h.Point, u *h.Upstream) requester {
	h.At = point
	defer func() { h.At = h.AtCgroup }()
	task := h.Shared.Task(b, "")
	policies, _, err := policy.Parse("bench", fmt.Appendf(nil, "spec: {credentials: {name: m, upstream: %s, header: x-api-key, env: {token: KEY}, allow: POST /sized}}", u.Host))
	h.Must(b, err)
	attached, err := h.Shared.Client.Attach(b.Context(), task.ID, client.AttachSpec{Policy: policies[0], Secrets: map[string]string{"m": h.Secret}})
	h.Must(b, err)
	dialer := task.Dialer()
	dialer.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return task.Dialer().DialContext(ctx, network, resolver)
	}}
	r := newRequester("seamwall", u, []byte(attached.CA), &http.Transport{DialContext: dialer.DialContext})
	r.key = attached.Variables["KEY"]
	return r
}

func throughProxy(b *testing.B, name string, u *h.Upstream, port int, caFile string) requester {
	address := bed.At("127.0.0.1", port)
	h.Eventually(b, func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	r := newRequester(name, u, contentOf(b, caFile), &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: address})})
	r.key = "a token"
	return r
}

func throughSquid(b *testing.B, u *h.Upstream) requester {
	const port = 3129
	dir := h.Folder(b)
	h.Must(b, os.WriteFile(dir+"/config", fmt.Appendf(nil, `http_port 127.0.0.1:%d ssl-bump tls-cert=%s/ca.pem tls-key=%[2]s/key.pem generate-host-certificates=on
sslcrtd_program /usr/lib/squid/security_file_certgen
tls_outgoing_options cafile=%s
ssl_bump bump all
acl posts method POST
acl sized urlpath_regex ^/sized
http_access allow CONNECT
http_access allow posts sized
http_access deny all
request_header_access X-Api-Key deny all
request_header_add X-Api-Key %s all
cache deny all
cache_effective_user nobody
access_log stdio:%[2]s/log
cache_log /dev/null
pid_filename none
pinger_enable off
visible_hostname peer
`, port, dir, h.Bed.Web.CertFile, h.Secret), 0o644))
	h.Finish(b, exec.Command("sh", "-ec", `cd "$0"; openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=squid; chmod 644 key.pem`, dir)).Want(b, 0)
	serve(b, "/usr/sbin/squid", "-N", "-n", fmt.Sprint("bench", os.Getpid()), "-f", dir+"/config")
	return throughProxy(b, "squid", u, port, dir+"/ca.pem")
}

func throughMitmproxy(b *testing.B, u *h.Upstream) requester {
	const port = 3130
	dir := h.Folder(b)
	h.Must(b, os.WriteFile(dir+"/rules.py", fmt.Appendf(nil, `def requestheaders(flow):
    if flow.request.method != "POST" or not flow.request.path.startswith("/sized"):
        flow.kill()
    flow.request.headers["x-api-key"] = %q
`, h.Secret), 0o644))
	serve(b, "/usr/bin/mitmdump", "-q", "--listen-host=127.0.0.1", fmt.Sprint("--listen-port=", port), "-s", dir+"/rules.py",
		"--set=confdir="+dir, "--set=stream_large_bodies=64k", "--set=ssl_verify_upstream_trusted_ca="+h.Bed.Web.CertFile)
	return throughProxy(b, "mitmproxy", u, port, dir+"/mitmproxy-ca-cert.pem")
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
	h.Must(b, err, response.Body.Close(), h.Unless(got == down && response.StatusCode == http.StatusOK, r.name+": "+response.Status))
	return took
}

func sizedUpstream(b *testing.B) *h.Upstream {
	u := h.NewUpstream(b)
	h.Bed.DNS.Set(u.Host + ". 60 A " + bed.V4.OK)
	u.HandleFunc("/sized", func(w http.ResponseWriter, r *http.Request) {
		var size int64
		if r.Header.Get("X-Api-Key") == h.Secret {
			_, _ = fmt.Sscan(r.URL.Query().Get("n"), &size)
		}
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Length", fmt.Sprint(size))
		_, _ = io.CopyN(w, zeros{}, size)
	})
	return u
}

// raceRequests returns the times of a direct requester, and then of the others, which it also returns.
func raceRequests(b *testing.B, point h.Point, size int64) ([][]float64, []requester) {
	u := sizedUpstream(b)
	requesters := []requester{direct(b, u), direct(b, u), throughGateway(b, point, u), throughSquid(b, u), throughMitmproxy(b, u)}
	took := race(b, 1, len(requesters), func(i int) float64 {
		requesters[i].time(b, 1, 1) // the one before may have left the caches cold
		return requesters[i].time(b, size, size)
	})
	b.ReportMetric(median(took[0])*1e9, "ns/op")
	return took, requesters[1:]
}

func BenchmarkGatewayRequest(b *testing.B) {
	for _, point := range points[:2] {
		b.Run(string(point), func(b *testing.B) {
			took, others := raceRequests(b, point, 1024)
			for i, r := range others {
				b.ReportMetric(paired(took[i+1], took[0], difference)*1e6, r.name+"-added-µs")
			}
		})
	}
}

func BenchmarkGatewayThroughput(b *testing.B) {
	took, others := raceRequests(b, h.AtCgroup, 4<<20)
	for i, r := range others {
		b.ReportMetric(1/paired(took[i+1], took[0], ratio), r.name+"-throughput")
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
	b.ReportMetric(direct(b, u).time(b, 1<<30, 1<<30)/took, "seamwall-throughput")
	b.ReportMetric(large, "peak-MiB")
	b.ReportMetric(large/small, "GiB/MiB-peak")
}
