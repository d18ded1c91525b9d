package egress

import (
	"errors"
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func TestEndedTasksLeaveNothing(t *testing.T) {
	where.Host(t)
	daemon := h.NewDaemon(t).Start(t)
	comeAndGo := func(t *testing.T) {
		task := daemon.Task(t, "{egress: {allow: ok.test}}")
		address := at(resolve(t, task, bed.V4, "ok.test"), 443)
		h.Must(t, get(secure(dial(t, task, "tcp", address), "ok.test"), "ok.test"))
		wantErrno(t, tryEcho(task, "tcp", otherAt7), unix.EPERM)
		_, err := dial(t, task, "tcp", address).Write([]byte{22, 3, 1}) // a hello that is never finished
		h.Must(t, err)
	}
	idle := daemon.Holdings(t)
	if idle["map listeners"] == 0 {
		t.Fatalf("the maps were not found: %v", idle)
	}
	for range h.Size(3, 30, 1000) {
		t.Run("task", comeAndGo)
	}
	idle["descriptors"] += 24 // for the log, and what links need
	h.Eventually(t, func() (err error) {
		for what, count := range daemon.Holdings(t) {
			err = errors.Join(err, h.Unless(count <= idle[what], fmt.Sprintf("%s: %d, from %d", what, count, idle[what])))
		}
		return err
	})
	if left := daemon.Goroutines(t); left > 40 {
		t.Errorf("%d goroutines are left", left)
	}
}
