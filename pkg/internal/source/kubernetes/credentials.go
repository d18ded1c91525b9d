package kubernetes

import (
	"fmt"
	"maps"
	"slices"

	nri "github.com/containerd/nri/pkg/api"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/kubernetes/api"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/policy"
)

// vetSecrets keeps whoever writes policies from having any file of a node's, or the daemon's own account, sent to them.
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

// access keeps a pod's tokens through a claim, as its containers' variables cannot change.
func (j *job) access() *client.Gateway {
	if j.current != nil && j.current.Pod.Sandbox == j.id && j.current.Gateway.Seed != "" {
		return &j.current.Gateway
	}
	return &client.Gateway{Seed: gateway.NewSeed(), OverLink: gateway.HasOwnStack(j.handler)}
}

// addCredentials returns the variables for a container of an enforced pod, or nil.
func (s *Source) addCredentials(p *nri.PodSandbox, c *nri.Container) *nri.ContainerAdjustment {
	record := s.taskOf(func(pod *state.Pod) bool { return pod.Sandbox == p.GetId() })
	if record == nil || len(record.Policy.Spec.Credentials) == 0 || c.GetName() == api.GateContainer {
		return nil
	}
	adjustment, variables := new(nri.ContainerAdjustment), gateway.AroundProxy(gateway.Variables(record.Policy.Spec.Credentials, record.Gateway), c.GetEnv())
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		adjustment.AddEnv(name, variables[name])
	}
	return adjustment
}
