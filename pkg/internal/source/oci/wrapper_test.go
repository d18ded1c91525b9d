package oci

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

func TestCallsOfRuntimes(t *testing.T) {
	for line, want := range map[string]string{
		"runc --root /run/docker/runtime-runc/moby --log /b/log.json --log-format json --systemd-cgroup create --bundle /b --pid-file /b/pid id": "create /b id",
		"runc --root run --log=create run -d -b=/b id": "run /b id",
		"runsc --platform kvm -debug start id":         "start  id",
		"crun exec --process /tmp/p --detach run":      "exec  run",
		"runc --version": "  ",
	} {
		c := parseCall(strings.Fields(line))
		if got := strings.Join([]string{c.command, flagValue(c.rest, "bundle", "b"), c.id()}, " "); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestWrapperChangesOnlyWhatItMust(t *testing.T) {
	const config = `{"ociVersion": "9", "future": {"limit": 18446744073709551615}, "annotations": {%s},
		"hooks": {"prestart": [{"path": "/theirs"}]}, "process": {"capabilities": {"bounding": ["CAP_KILL", "CAP_NET_RAW"]}}}`
	wrap := func(annotations string) string {
		bundle, create := t.TempDir(), parseCall([]string{"runc", "create", "id"})
		if err := errors.Join(os.WriteFile(configOf(bundle), fmt.Appendf(nil, config, annotations), 0o600), create.addHook(t.Context(), bundle, bundle), create.addHook(t.Context(), bundle, bundle)); err != nil {
			t.Fatal(err)
		}
		return string(readSmall(configOf(bundle)))
	}
	if got := wrap(""); got != fmt.Sprintf(config, "") {
		t.Errorf("another's container became %s", got)
	}
	got := wrap(`"seamwall.dev/policy": "web"`)
	for text, want := range map[string]int{`"future":{"limit":18446744073709551615}`: 1, `"prestart":[{"path":"/theirs"},`: 1, `["CAP_KILL"]`: 1, HookCommand: 2} {
		if strings.Count(got, text) != want {
			t.Errorf("want %d of %s in %s", want, text, got)
		}
	}
}

func TestNothingStartsInAContainerOfUnknownState(t *testing.T) {
	for line, refused := range map[string]bool{"false exec --process p id": true, "false start id": true, "false delete id": false} {
		if err := parseCall(strings.Fields(line)).prepare(t.Context(), ""); (err != nil) != refused {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

// Docker's is the only resolver on a container's loopback that counts.
func FuzzResolvers(f *testing.F) {
	f.Add("nameserver 127.0.0.11\nnameserver 127.0.0.53\n\n# ExtServers: [host(127.0.0.53) 203.0.113.53 ::ffff:127.0.0.1 0.0.0.0]\n")
	f.Fuzz(func(t *testing.T, content string) {
		var c container
		c.ID = strings.Repeat("a", 64)
		path := filepath.Join(t.TempDir(), "containers", c.ID, "resolv.conf")
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
		c.config.Mounts = []specs.Mount{{Destination: "/etc/resolv.conf", Source: path, Type: "bind"}}
		servers, _ := c.resolvers()
		for _, server := range servers {
			if a := server.Unmap().WithZone(""); (a.IsLoopback() || a.IsUnspecified()) && a != dockersResolver {
				t.Fatalf("it may ask %s", server)
			}
		}
	})
}
