//go:build !guest

package runtimes

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/vmtests/vm"
)

// Every guest has the same address, as under E2B.
const guestAddress, tapAddress = "198.51.100.125", "198.51.100.126"

// A slot is a namespace with a veth to the node, which gives a guest's packets an address of their own.
type slot struct {
	*bed.Network
	address string
}

func (s slot) sh(t *testing.T, script string) {
	t.Helper()
	h.Must(t, s.Do(func() error {
		output, err := exec.Command("sh", "-ec", script).CombinedOutput()
		return h.Unless(err == nil, string(output))
	}))
}

func newSlot(t *testing.T, n int) slot {
	t.Helper()
	s := slot{h.NewVeth(t, false), fmt.Sprint("198.51.100.", 240+n)}
	sh(t, "/", fmt.Sprintf("ip route add %s via %s dev %s onlink", s.address, s.Address(bed.V4), s.Link)).Want(t, 0)
	s.sh(t, fmt.Sprintf(`echo 1 >/proc/sys/net/ipv4/ip_forward; nft 'table ip nat { chain out { type nat hook postrouting priority 100; ip saddr %s snat to %s; }; }'`, guestAddress, s.address))
	return s
}

const raiseTap = "ip address add " + tapAddress + "/30 dev tap0; ip link set tap0 up"

// A guest is a real virtual machine, with a shell on a port that its slot can reach.
type guest struct{ slot }

func (s slot) boot(t *testing.T) *guest {
	folder, done := workFolder(t), make(chan struct{})
	sh(t, folder, "cp "+h.Public+"/probe .").Want(t, 0)
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(func() { stop(); <-done })
	script := "modprobe -d /run/kernel virtio_net; ip link set eth0 up; ip address add " + guestAddress + "/30 dev eth0; ip route add default via " + tapAddress +
		"; busybox nc -ll -p 2000 -e /bin/sh"
	go func() {
		defer close(done)
		_ = s.Do(func() error { // it ends by being killed
			_, err := guestKernel.Run(ctx, vm.Options{Share: folder, Tap: "tap0", Output: io.Discard, Script: script})
			return err
		})
	}()
	return &guest{s}
}

func (g *guest) try(t *testing.T, urls ...string) h.Result {
	t.Helper()
	var conn net.Conn
	dial := func() (err error) {
		conn, err = net.DialTimeout("tcp", guestAddress+":2000", time.Second)
		return err
	}
	for deadline := time.Now().Add(4 * h.Patience); g.Do(dial) != nil; time.Sleep(200 * time.Millisecond) {
		h.Must(t, h.Unless(time.Now().Before(deadline), "the guest does not answer"))
	}
	defer conn.Close()
	_, sent := fmt.Fprintf(conn, "exec ./probe try %s 2>&1\n", strings.Join(urls, " "))
	h.Must(t, sent, conn.SetDeadline(time.Now().Add(2*h.Patience)))
	printed, err := io.ReadAll(conn)
	h.Must(t, err)
	return h.Result{Stdout: string(printed)}
}

// A logStore is the address of a real VictoriaLogs.
type logStore string

func startLogStore(t *testing.T) logStore {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	h.Must(t, err)
	h.Must(t, free.Close())
	server := exec.Command(victoriaLogs, "-storageDataPath", t.TempDir(), "-httpListenAddr", free.Addr().String())
	h.Must(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	return logStore(free.Addr().String())
}

// await returns the answer to a query, once that has all the texts.
func (s logStore) await(t *testing.T, query string, texts ...string) (answer string) {
	t.Helper()
	h.Eventually(t, func() error {
		response, err := http.PostForm("http://"+string(s)+"/select/logsql/query", url.Values{"query": {query}})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		for _, text := range texts {
			if answer = string(body); !strings.Contains(answer, text) {
				return fmt.Errorf("%s gave no %s in %s", query, text, answer)
			}
		}
		return err
	})
	return answer
}

func TestAFleet(t *testing.T) {
	store, policies := startLogStore(t), h.Folder(t)
	recipe, err := os.ReadFile("../../deploy/victorialogs/config.yaml")
	h.Must(t, err, os.WriteFile(policies+"/.config", []byte(strings.ReplaceAll(string(recipe), "logs.example.com:9428", string(store))), 0o644),
		os.WriteFile(policies+"/all.yaml", []byte(`{kind: SandboxBaseline, metadata: {name: org}, spec: {deny: [other.test]}}
---
{metadata: {name: fleet}, spec: {quarantine: {on: [deny-rule]}, egress: {allow: ["*.test:7"], deny: [twin.test]}}}`), 0o644))
	var nodes [2]*h.Daemon
	for i := range nodes {
		nodes[i] = h.NewDaemon(t, "--config", policies+"/.config", "--policy-dir", policies, "--node", fmt.Sprint("node", i)).Start(t)
	}
	orchestrate := func(node int, format string, args ...any) {
		t.Helper()
		sh(t, policies, "SEAMWALL_STATE_DIR="+nodes[node].State+" "+orchestrator+" "+fmt.Sprintf(format, args...)).Want(t, 0)
	}
	slots, guests := []slot{newSlot(t, 0), newSlot(t, 1), newSlot(t, 2)}, map[string]*guest{}
	for i, tenant := range []string{"a", "b"} {
		slots[i].sh(t, "ip tuntap add tap0 mode tap; "+raiseTap)
		orchestrate(0, "create vm-%s %s %s %[1]s fleet", tenant, slots[i].Link, slots[i].address)
		guests[tenant] = slots[i].boot(t)
	}
	far := h.Watch(t)
	guests["a"].try(t, echoAtOK, "tcp://ok.test:7?4").Want(t, 0, "refused "+echoAtOK, "reached tcp://ok.test")
	guests["b"].try(t, echoAtOK, "tcp://ok.test:7?4").Want(t, 0, "refused "+echoAtOK, "reached tcp://ok.test")

	orchestrate(0, "suspend vm-a >.state")
	slots[0].sh(t, "ip link set tap0 netns "+slots[2].Path())
	slots[2].sh(t, raiseTap)
	guests["a"].slot = slots[2]
	orchestrate(1, "resume vm-a %s %s <.state", slots[2].Link, slots[2].address)
	guests["a"].try(t, echoAtOK, "dns://other.test").Want(t, 0, "reached "+echoAtOK, "refused dns") // by what it resolved on the other node

	guests["b"].try(t, "dns://twin.test").Want(t, 0, "refused")
	nodes[0].Log().WantMatch(t, "admin quarantined", func(e *event.Event) bool { return e.Task.Labels["tenant"] == "b" })
	guests["b"].try(t, echoAtOK).Want(t, 0, "refused")

	// A slot that is used again gives its next sandbox nothing of the last one's.
	orchestrate(0, "remove vm-b")
	orchestrate(0, "create vm-c %s %s c fleet", slots[1].Link, slots[1].address)
	guests["b"].try(t, echoAtOK, "tcp://ok.test:7?4").Want(t, 0, "refused "+echoAtOK, "reached tcp://ok.test")
	if far.Saw("other") || far.Saw("twin") || !far.Saw("\x02ok\x04test") {
		t.Error("a refused lookup arrived, or the control did not")
	}
	for _, e := range nodes[0].Log().Events(t) {
		if e.Kind == event.KindGap && strings.Contains(e.Detail, "tap0") || e.Reason == event.ReasonForged {
			t.Errorf("got %+v", e)
		}
	}

	who := store.await(t, `server.address:="other.test" | stats by (seamwall.label.tenant, host.name) sum(seamwall.count) tries`, `"seamwall.label.tenant":"a"`, `"host.name":"node1"`)
	if strings.Count(who, "\n") != 1 {
		t.Errorf("got %s", who)
	}
	h.Must(t, os.WriteFile(policies+"/.export", []byte(store.await(t, `seamwall.task:="vm-a"`, "it was suspended", "other.test")), 0o600))
	h.Shared.Call(t, "report", "vm-a", "--from", policies+"/.export", "--format", "markdown").Want(t, 0, "`node0, node1`", "`tenant=a`", "`ok.test:7`", `baseline "org"`)

	var board struct {
		Panels []struct {
			Datasource struct{ Type string }
			Targets    []struct{ Expr string }
		}
	}
	content, err := os.ReadFile("../../deploy/grafana/blocked-flows.json")
	h.Must(t, err, json.Unmarshal(content, &board))
	var asked int
	for _, panel := range board.Panels {
		if strings.Contains(panel.Datasource.Type, "logs") {
			choose := strings.NewReplacer("${tenant:regex}", "(a|c)", "${verdict:regex}", "denied|audited", "${host:raw}", "node1")
			if asked++; strings.Contains(store.await(t, choose.Replace(panel.Targets[0].Expr), "other.test", "node1"), "twin.test") {
				t.Error("the panel shows another tenant's")
			}
		}
	}
	h.Must(t, h.Unless(asked > 0, "no panel is from the log store"))
}
