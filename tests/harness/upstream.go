package harness

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/seamwall/seamwall/tests/bed"
)

// Secret is what an Upstream's file holds at first.
const Secret = "sk-hunter2-0123456789"

// An Upstream is a name on the bed's web server that keeps the head of each request.
// By default it reads the body, and says whether the request had the Secret.
type Upstream struct {
	*http.ServeMux
	Host, SecretFile string

	mu    sync.Mutex
	heads []string
}

// NewUpstream has a name below ok.test, at the same addresses.
func NewUpstream(t testing.TB) *Upstream {
	t.Helper()
	return UpstreamAt(t, unique("api")+".ok.test")
}

// UpstreamAt is NewUpstream for a name that must be known beforehand.
func UpstreamAt(t testing.TB, host string) *Upstream {
	t.Helper()
	u := &Upstream{ServeMux: http.NewServeMux(), Host: host, SecretFile: filepath.Join(Bed.Dir, unique("secrets"), "model")}
	Must(t, os.Mkdir(filepath.Dir(u.SecretFile), 0o755), os.WriteFile(u.SecretFile, []byte(Secret+"\n"), 0o600))
	Bed.DNS.Point(u.Host, bed.V4.OK, bed.V6.OK)
	Bed.Web.HandleFunc(u.Host+"/", func(w http.ResponseWriter, r *http.Request) {
		head, _ := httputil.DumpRequest(r, false)
		u.mu.Lock()
		u.heads = append(u.heads[max(0, len(u.heads)-1000):], string(head))
		u.mu.Unlock()
		u.ServeHTTP(w, r)
	})
	u.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, "got %d bytes, authorised %v\n", size, r.Header.Get("X-Api-Key") == Secret)
	})
	return u
}

// Credential returns a member of a spec's credentials, whose variables are API_URL and API_KEY.
func (u *Upstream) Credential(allow ...string) string {
	return fmt.Sprintf(`{name: model, upstream: %s, header: x-api-key, secret: {file: %s}, env: {url: API_URL, token: API_KEY}, allow: ["%s"]}`,
		u.Host, u.SecretFile, strings.Join(allow, `", "`))
}

// Heads returns, and forgets, what has arrived.
func (u *Upstream) Heads() (heads []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	heads, u.heads = u.heads, nil
	return heads
}

// UseCredential is a script for BusyBox. With "GET /v1/*" allowed, it prints CredentialHolds.
const UseCredential = `get() { busybox wget -qO- --header "x-api-key: $1" $API_URL$2 2>&1 | busybox sed 's/.*403.*/refused/'; }; ` +
	`echo $(get $API_KEY /v1/a), $(get $API_KEY /admin), $(get theirs /v1/a)`

// CredentialHolds is what UseCredential prints.
const CredentialHolds = "got 0 bytes, authorised true, refused, refused"
