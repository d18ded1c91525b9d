package kubernetes

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/daemon/config"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/policy"
)

// vetSecrets keeps whoever writes policies from having any file of a node's, or the daemon's own account, read for them.
func vetSecrets(p *policy.Policy) error {
	for _, c := range p.Spec.Credentials {
		for _, file := range []string{c.Secret.File, c.CA.File} {
			if file != "" && !nofollow.Within(file, policy.SecretsFolder) {
				return fmt.Errorf("credential %s: a cluster's policy may name only files in %s (the chart mounts its credentialSecrets there)", c.Name, policy.SecretsFolder)
			}
		}
	}
	return nil
}

// bind takes its secret from each credential that the node does not let a namespace send to that upstream, and says why. Such
// a credential refuses its requests, and its host stays closed to other keys. With no namespace, only the hosts are looked at.
func bind(p *policy.Policy, bindings []config.Binding, namespace string) (_ *policy.Policy, unbound []string) {
	bound := *p
	bound.Spec.Credentials = slices.Clone(p.Spec.Credentials)
	for i, c := range p.Spec.Credentials {
		allows := func(b config.Binding) bool {
			return b.File == filepath.Clean(c.Secret.File) && slices.Contains(b.Hosts, c.Destination()) &&
				(namespace == "" || slices.Contains(b.Namespaces, namespace) || slices.Contains(b.Namespaces, "*"))
		}
		if c.IsLent() || slices.ContainsFunc(bindings, allows) {
			continue
		}
		bound.Spec.Credentials[i].Secret = policy.FileRef{}
		unbound = append(unbound, fmt.Sprintf("credential %s is refused, as kubernetes.secrets in the daemon's config does not bind %s to %s and the pod's namespace",
			c.Name, filepath.Base(c.Secret.File), c.Destination()))
	}
	return &bound, unbound
}
