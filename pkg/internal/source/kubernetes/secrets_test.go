package kubernetes

import (
	"testing"

	"github.com/seamwall/seamwall/pkg/internal/daemon/config"
	"github.com/seamwall/seamwall/pkg/policy"
)

func TestSecretGoesOnlyWhereItIsBound(t *testing.T) {
	host, _ := policy.ParseDestination("a.test:443")
	bindings := []config.Binding{{File: policy.SecretsFolder + "/key", Hosts: []policy.Destination{host}, Namespaces: []string{"agents"}}}
	for given, isBound := range map[[3]string]bool{
		{"key", "a.test", "agents"}: true, {"key", "a.test:8443", "agents"}: false, {"key", "b.test", "agents"}: false, {"key", "a.test", "web"}: false, {"other", "a.test", "agents"}: false,
	} {
		p := policy.New("p")
		p.Spec.Credentials = []policy.Credential{{Name: "c", Upstream: "https://" + given[1], Secret: policy.FileRef{File: policy.SecretsFolder + "/" + given[0]}}}
		if bound, unbound := bind(p, bindings, given[2]); bound.Spec.NamesSecret() != isBound || len(unbound) == 0 != isBound || !p.Spec.NamesSecret() {
			t.Errorf("%v: got %v", given, unbound)
		}
	}
}
