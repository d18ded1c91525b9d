package task

import (
	"fmt"
	"slices"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

// minSeed is the length of those that the daemon makes.
const minSeed = 26

// rootWritable lists the folders in which a task's files could pass for root's.
func rootWritable(record *state.Task) []string {
	if record.UID != 0 {
		return nil
	}
	return record.Writable
}

// admitCredentials is for a record that has a new policy or new parts, and is not in force yet.
// It takes what a runtime has made a container's variables from, or nil.
func (r *Registry) admitCredentials(next *state.Task, given *client.Gateway, live bool) error {
	credentials := next.Policy.Spec.Credentials
	if next.Warnings = nil; given != nil && len(given.Seed) < minSeed {
		return fault.Invalid.Errorf("the seed of a task's tokens needs %d random characters", minSeed)
	} else if given != nil {
		next.Gateway = *given
	}
	if len(credentials) == 0 {
		return nil
	}
	if next.Gateway.Seed == "" {
		next.Gateway.Seed = gateway.NewSeed()
	}
	if a := next.Attached; a != nil && !a.Container {
		next.Gateway.OverLink = next.Gateway.OverLink || len(a.Links) > 0
	}
	if err := r.supported().Names; err != nil && !next.Gateway.OverLink {
		return fault.Conflict.Errorf("policy %q has credentials, which cannot be served here: %v", next.Policy.Metadata.Name, err)
	}
	for _, c := range credentials {
		warning, err := gateway.Vet(&c, rootWritable(next))
		if err != nil && !live {
			return fault.Conflict.Of(err)
		} else if err != nil { // a missing file must not keep a stricter policy from a task
			warning = fmt.Sprint("its requests are refused until this is put right: ", err)
		}
		if warning != "" && !slices.Contains(next.Warnings, warning) {
			next.Warnings = append(next.Warnings, warning)
		}
	}
	return nil
}

// describeToStarter is describe with the variables, for whoever is to hand them to the task.
func (t *task) describeToStarter() *client.Task {
	described := t.describe()
	record := t.status.Load().record
	described.Variables = gateway.Variables(record.Policy.Spec.Credentials, record.Gateway)
	return described
}
