package egress

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestUpgradeUnderTraffic(t *testing.T) {
	h.OnlyAt(t, h.AtCgroup)
	earlier := os.Getenv("SEAMWALL_TEST_BIN") + "/seamwall-earlier"
	if _, err := os.Stat(earlier); err != nil {
		t.Skip("this needs vmtests -earlier")
	}
	shell(t, "cp %s %s", earlier, h.Public).Want(t, 0)
	daemon := h.NewDaemon(t)
	first := daemon.Run(t, "", "--isolation", "none", "true")
	first.Path = h.Public + "/seamwall-earlier" // which starts its own daemon
	first.Finish(t).Want(t, 0, "started the daemon")
	task, far := daemon.Task(t, "", "--allow", "ok.test"), h.Watch(t)
	address := at(resolve(t, task, bed.V4, "ok.test"), 443)
	open, waiting := secure(dial(t, task, "tcp", address), "ok.test"), secure(dial(t, task, "tcp", address), "ok.test")
	status, err := daemon.Status(t.Context())
	h.Must(t, err, get(open, "ok.test"), unix.Kill(status.PID, unix.SIGKILL))

	daemon.Start(t)
	h.Must(t, get(open, "ok.test"), get(waiting, "ok.test"), get(secure(dial(t, task, "tcp", address), "ok.test"), "ok.test"))
	wantErrno(t, get(secure(dial(t, task, "tcp", address), "twin.test"), "twin.test"), unix.ECONNRESET)
	if wantErrno(t, tryEcho(task, "tcp", otherAt7), unix.EPERM); far.Saw("twin") || far.SawTo(bed.V4.Other, 0) {
		t.Error("something refused arrived")
	}
	resolve(t, task, bed.V6, "ok.test")
}
