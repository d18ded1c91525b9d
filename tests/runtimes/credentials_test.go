package runtimes

import (
	"os"
	"strings"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

// keyed puts a policy of that name in the daemon's folder.
func keyed(t *testing.T) *h.Upstream {
	u, file := h.NewUpstream(t), h.Bed.Dir+"/policies/keyed.yaml"
	h.Must(t, os.WriteFile(file, []byte("spec: {credentials: "+u.Credential("GET /v1/*")+"}"), 0o644))
	h.Eventually(t, func() error {
		p, err := h.Shared.Policy(t.Context(), "keyed")
		return h.Unless(err == nil && p.Spec.Credentials[0].Destination().Name == u.Host, "the daemon has not read the policy")
	})
	return u
}

func TestCredentialsUnderEachRuntime(t *testing.T) {
	wrapped := func(runtime string) func(*testing.T) h.Result {
		return func(t *testing.T) h.Result {
			b := newBundle(t, newID(), workFolder(t), h.UseCredential)
			b.Hooks, b.Annotations["seamwall.dev/policy"] = nil, "keyed"
			return b.run(t, "seamwall oci-runtime "+runtime)
		}
	}
	launches := map[string]func(*testing.T) h.Result{
		"runc": wrapped("runc"),
		"podman, with no network": func(t *testing.T) h.Result {
			parent := cgroupParent(t)
			return newPodman(t).call(t, "run --rm -i --cgroup-parent %s --network none --annotation seamwall.dev/policy=keyed box sh <%s", parent, scriptFile(t, h.UseCredential))
		},
		"docker exec": func(t *testing.T) h.Result {
			docker := newDocker(t)
			docker.call(t, "run -d --name keyed --network box --label seamwall.dev/policy=keyed -e API_KEY=stale --stop-timeout 0 box sleep 600").Want(t, 0)
			return docker.call(t, "exec -i keyed sh <%s", scriptFile(t, h.UseCredential))
		},
		"qemu": func(t *testing.T) h.Result { return onTap(t, false, newID(), "keyed", workFolder(t), h.UseCredential) },
	}
	if inGuest {
		launches = map[string]func(*testing.T) h.Result{"runc": wrapped("runc"), "gvisor": wrapped(gVisorTree + "/usr/bin/runsc --platform=systrap --network=sandbox")}
	}
	u := keyed(t)
	for name, launch := range launches {
		t.Run(name, func(t *testing.T) {
			launch(t).Want(t, 0, h.CredentialHolds)
			if heads := u.Heads(); len(heads) != 1 || !strings.HasPrefix(heads[0], "GET /v1/a ") {
				t.Errorf("the upstream got %q", heads)
			}
		})
	}
}
