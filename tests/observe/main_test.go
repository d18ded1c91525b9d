// Package observe tests what operators and auditors get: metrics, sinks, the log and reports.
package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/vmtests/debian"
)

var prometheusTree string

func TestMain(m *testing.M) {
	var err error
	if prometheusTree, err = debian.Prometheus.Fetch(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	h.Main(m)
}

func freeAddress(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	h.Must(t, err)
	defer l.Close()
	return l.Addr().String()
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(h.Folder(t), name)
	h.Must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// A node is a daemon with a config, and metrics.
type node struct {
	*h.Daemon
	address string
}

func newNode(t *testing.T, config string) node {
	address := freeAddress(t)
	return node{h.NewDaemon(t, "--config", writeFile(t, "config.yaml", config), "--metrics-address", address), address}
}

func startNode(t *testing.T, config string) node {
	n := newNode(t, config)
	n.Start(t)
	return n
}

func get(url string) (status int, body string, err error) {
	response, err := (&http.Client{Timeout: h.Patience}).Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}

// wantPage waits until a path has a status, and each of the texts.
func (n node) wantPage(t *testing.T, path string, want int, texts ...string) (body string) {
	t.Helper()
	h.Eventually(t, func() (err error) {
		var status int
		status, body, err = get("http://" + n.address + path)
		for _, text := range texts {
			err = cmp.Or(err, h.Unless(strings.Contains(body, text), "no "+text+" in\n"+body))
		}
		return cmp.Or(err, h.Unless(status == want, fmt.Sprint(status, "\n", body)))
	})
	return body
}

// series returns the values of those that begin with a name, and have each of the labels.
func (n node) series(t *testing.T, name string, labels ...string) (values []float64) {
	t.Helper()
	for line := range strings.Lines(n.wantPage(t, "/metrics", http.StatusOK, "seamwall_tasks")) {
		if strings.HasPrefix(line, name) && !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			h.Must(t, err)
			values = append(values, value)
		}
	}
	return values
}

func (n node) sum(t *testing.T, name string, labels ...string) (sum int) {
	t.Helper()
	for _, value := range n.series(t, name, labels...) {
		sum += int(value)
	}
	return sum
}

func (n node) wantSum(t *testing.T, want int, name string, labels ...string) {
	t.Helper()
	h.Eventually(t, func() error {
		got := n.sum(t, name, labels...)
		return h.Unless(got == want, fmt.Sprint(name, labels, " is ", got, ", not ", want))
	})
}

// refuse has a task try datagrams to so many ports of a denied address, from one on.
func refuse(t *testing.T, task *h.Task, first, count int) {
	t.Helper()
	fd, err := task.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	h.Must(t, err)
	defer unix.Close(fd)
	for i := range count {
		to := &unix.SockaddrInet4{Addr: [4]byte(net.ParseIP(bed.V4.Other).To4()), Port: first + i}
		if err := unix.Sendto(fd, []byte("x"), 0, to); !errors.Is(err, unix.EPERM) {
			t.Fatalf("got %v", err)
		}
	}
}

func echo(task *h.Task, size int) error {
	conn, err := task.Dialer().Dial("tcp", bed.At(bed.V4.OK, bed.EchoPort))
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(make([]byte, size)); err != nil {
		return err
	}
	_, err = io.ReadFull(conn, make([]byte, size))
	return err
}

var echoRule = bed.At(bed.V4.OK, bed.EchoPort)
