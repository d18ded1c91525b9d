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
	h.Must(t, os.WriteFile(file, []byte("spec: {credentials: "+u.Credential("GET /v1/*")+", egress: {allow: [ok.test, {to: "+u.Host+", requests: GET /}]}}"), 0o644))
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
				t.Errorf("the upstream got %q, and the log has %s", heads, h.Shared.Call(t, "events", "--kind", "request").Stdout)
			}
		})
	}
}

// The image has a root of its own, the bed's, which its programs must go on trusting.
func TestTheRealNameUnderEachRuntime(t *testing.T) {
	u := keyed(t)
	script := "probe try https://" + u.Host + "#verify https://ok.test#verify; grep -c BEGIN $SSL_CERT_FILE"
	mounts := "-v " + h.Bed.Web.CertFile + ":/own.pem:ro -e SSL_CERT_FILE=/own.pem"
	wrapped := func(runtime string) func(*testing.T) h.Result {
		return func(t *testing.T) h.Result {
			b := newBundle(t, newID(), workFolder(t), script)
			b.Hooks, b.Annotations["seamwall.dev/policy"] = nil, "keyed"
			sh(t, b.Root.Path, "mkdir -p etc/ssl/certs; cp "+h.Bed.Web.CertFile+" own.pem; ln -s /own.pem etc/ssl/certs/ca-certificates.crt").Want(t, 0)
			return b.run(t, "seamwall oci-runtime "+runtime).Want(t, 0, "\n2\n")
		}
	}
	launches := map[string]func(*testing.T) h.Result{
		"runc": wrapped("runc"),
		"podman": func(t *testing.T) h.Result {
			return newPodman(t).call(t, "run --rm -i --cgroup-parent %s --network box %s --annotation seamwall.dev/policy=keyed box sh <%s", cgroupParent(t), mounts, scriptFile(t, script))
		},
		"docker exec": func(t *testing.T) h.Result {
			docker := newDocker(t)
			docker.call(t, "run -d --name named --network box --label seamwall.dev/policy=keyed %s --stop-timeout 0 box sleep 600", mounts).Want(t, 0)
			return docker.call(t, "exec -i named sh <%s", scriptFile(t, script))
		},
	}
	if inGuest {
		launches = map[string]func(*testing.T) h.Result{"runc": wrapped("runc"), "gvisor": wrapped(gVisorTree + "/usr/bin/runsc --platform=systrap --network=sandbox")}
	}
	for name, launch := range launches {
		t.Run(name, func(t *testing.T) {
			launch(t).Want(t, 0, "reached https://"+u.Host, "reached https://ok.test")
			if heads := u.Heads(); len(heads) != 1 || !strings.HasPrefix(heads[0], "GET / ") {
				t.Errorf("the upstream got %q, and the log has %s", heads, h.Shared.Call(t, "events", "--kind", "request").Stdout)
			}
		})
	}
}
