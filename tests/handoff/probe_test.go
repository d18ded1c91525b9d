//go:build guest

package handoff

import (
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

func TestProbePlantsAFileAndTriesASocket(t *testing.T) {
	task := h.Shared.Task(t, "")
	h.Shared.Call(t, "probe", task.ID, "--strict").Want(t, 0, "held      socket", "held      file")
	task.SetPolicy(t, "{handoff: {mode: off}, sockets: {mode: audit}}")
	h.Shared.Call(t, "probe", task.ID).Want(t, 1, "held      address", "failed    socket", "failed    file")
	task.End()
	task.WantSilence(t)
}
