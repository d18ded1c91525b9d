//go:build agents

package agents

import (
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

func TestModelIsToldWhyItWasRefused(t *testing.T) {
	for _, a := range agents {
		t.Run(a.name, func(t *testing.T) {
			u := newUserOf(t, a)
			u.write("src/app/fetch", "curl -s https://other.test/; curl -s http://203.0.113.20:7/; exit $1")
			for _, status := range []string{"0", "1"} {
				task := prompt("sh fetch " + status)
				h.Finish(t, u.agent(a, u.project, a.headless, task, "--task", task)).Want(t, 0, finished(task))
				wantSent(t, task, key, "other.test: not in policy", "seamwall allow --task "+task+" other.test", "203.0.113.20:7: not in policy", "is policy, and no outage")
			}
		})
	}
}
