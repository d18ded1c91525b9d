package kubernetes

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/seamwall/seamwall/pkg/internal/host/onnode"
	"github.com/seamwall/seamwall/pkg/internal/version"
)

// callTimeout bounds every request that is not a watch's.
const callTimeout = 10 * time.Second

// A server is the API server. The typed clients would double the program, and slow each start of it.
type server struct {
	whole dynamic.Interface
	meta  metadata.Interface
	last  atomic.Pointer[error] // of the latest request
}

// connect uses a kubeconfig if one is given, else a pod's own account, else what kubectl would.
func connect(kubeconfig string) (*server, error) {
	klog.SetSlogLogger(slog.Default())
	config, err := findServer(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("find the API server: %w", err)
	}
	s := new(server)
	config.UserAgent, config.QPS, config.Burst = "seamwall/"+version.String(), 20, 100
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return observer{next, s} })
	httpClient, err := rest.HTTPClientFor(config)
	if err == nil {
		s.whole, err = dynamic.NewForConfigAndClient(config, httpClient)
	}
	if err == nil {
		s.meta, err = metadata.NewForConfigAndClient(config, httpClient)
	}
	return s, err
}

func findServer(kubeconfig string) (*rest.Config, error) {
	// As rest.InClusterConfig, which would look among the node's files.
	account := onnode.Path("/var/run/secrets/kubernetes.io/serviceaccount")
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if _, absent := os.Stat(account + "/token"); kubeconfig == "" && os.Getenv("KUBECONFIG") == "" && host != "" && absent == nil {
		return &rest.Config{
			Host: "https://" + net.JoinHostPort(host, port), BearerTokenFile: account + "/token", TLSClientConfig: rest.TLSClientConfig{CAFile: account + "/ca.crt"},
		}, nil
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no kubeconfig (set KUBECONFIG; sudo passes it on only with -E)")
	}
	return config, err
}

// An observer notes how requests fare, as informers keep their failures to themselves.
type observer struct {
	next   http.RoundTripper
	server *server
}

func (o observer) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := o.next.RoundTrip(r)
	fault := err
	if err == nil && (response.StatusCode >= 500 || r.Method == http.MethodGet && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden)) {
		fault = fmt.Errorf("%s %s: %s", r.Method, r.URL.Path, response.Status)
	}
	if r.Context().Err() == nil {
		o.server.last.Store(&fault)
	}
	return response, err
}

func (s *server) fault() error {
	if last := s.last.Load(); last != nil {
		return *last
	}
	return nil
}
