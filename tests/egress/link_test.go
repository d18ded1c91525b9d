package egress

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func shell(t *testing.T, script string, args ...any) h.Result {
	t.Helper()
	return h.Finish(t, exec.Command("sh", "-ec", "PATH=$PATH:/usr/sbin; "+fmt.Sprintf(script, args...)))
}

func TestDHCPWorks(t *testing.T) {
	h.OnlyAt(t, h.AtInterface)
	task, _, _ := onBridge(t, "")
	dir, address := h.Folder(t), task.Address(bed.V4)
	h.Must(t, os.WriteFile(dir+"/leases", nil, 0o644),
		os.WriteFile(dir+"/config", fmt.Appendf(nil, "interface %s\nstart %s\nend %[2]s\nstatic_lease %s %[2]s\nlease_file %[4]s/leases\npidfile %[4]s/pid\n", bed.Bridge, address, task.Hardware(), dir), 0o644))
	server := exec.Command("busybox", "udhcpd", "-f", dir+"/config")
	h.Must(t, server.Start())
	defer func() { _, _ = server.Process.Kill(), server.Wait() }()
	task.Shell(t, dir, "busybox udhcpc -i eth0 -f -q -n -T 1 -t 20 -s /bin/true").Want(t, 0, "lease of "+address)
	task.End()
	task.WantSilence(t)
}

func TestPathMTUIsDiscovered(t *testing.T) {
	h.OnlyAt(t, h.AtInterface, h.AtBoth)
	eachFamily(t, func(t *testing.T, f bed.Family) {
		narrow := nth(f, 7)
		shell(t, "ip route add %s via %s mtu lock 1280", narrow, f.Gateway).Want(t, 0)
		t.Cleanup(func() { shell(t, "ip route del %s", narrow).Want(t, 0) })
		h.Bed.DNS.Set(record(f, "narrow.ok.test", 60, narrow))
		for _, port := range []int{443, bed.EchoPort} { // each task has to find it out for itself
			task := allow(t, "narrow.ok.test:%d", port)
			if conn := dial(t, task, "tcp", at(resolve(t, task, f, "narrow.ok.test"), port)); port == 443 {
				h.Must(t, sendHello(conn, records(clientHello("narrow.ok.test"), 1<<14), 1<<14))
			} else {
				h.Must(t, echo(conn, strings.Repeat("wide", 5000)))
			}
			task.End()
			task.WantSilence(t)
		}
	})
}
