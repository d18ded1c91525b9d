package kubernetes

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	failures "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/source/kubernetes/api"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A pause is a SandboxPause. One whose length cannot be read has none.
type pause struct {
	meta.ObjectMeta
	spec api.PauseSpec
}

func readPause(o *unstructured.Unstructured) *pause {
	field := func(name string) string {
		value, _, _ := unstructured.NestedString(o.Object, "spec", name) // empty if it is no string
		return value
	}
	length, _ := policy.ParseDuration(field("for"))
	return &pause{briefly(o), api.PauseSpec{For: length, Reason: field("reason"), Only: field("only")}}
}

func (p *pause) until() time.Time { return p.CreationTimestamp.Add(time.Duration(p.spec.For)) }

// An appliedPause is stored under its guard, so that one which is deleted while no daemon runs still ends.
type appliedPause struct {
	Until  time.Time `json:"until"`
	BootID string    `json:"bootId"`
}

func (s *Source) followPauses(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-s.cluster.pauses.ready:
	}
	for {
		var retry <-chan time.Time
		for _, guard := range []string{client.FeatureEgress, client.FeatureHandoff} {
			if err := s.applyPauses(guard, s.cluster.pauses.all()); err != nil {
				slog.Error("follow the cluster's pause", "error", err)
				retry = time.After(retryEvery)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-retry:
		case <-s.cluster.pausesChanged:
		}
	}
}

// applyPauses acts only on a change, so that the node's own pause and resume hold in between.
func (s *Source) applyPauses(guard string, all []*pause) (err error) {
	var longest *pause
	wanted := appliedPause{BootID: s.BootID}
	for _, p := range all {
		if (p.spec.Only == "" || p.spec.Only == guard) && time.Until(p.until()) > 0 && p.until().After(wanted.Until) {
			longest, wanted.Until = p, p.until()
		}
	}
	applied, _ := s.applied.Get(guard)
	if applied.BootID != s.BootID || time.Until(applied.Until) <= 0 {
		applied.Until = time.Time{}
	}
	switch {
	case applied.Until.Equal(wanted.Until):
		return nil
	case longest == nil:
		_, err = s.Tasks.Pause(client.Pause{Only: guard}, true, s.actor)
	default:
		left := min(policy.Duration(time.Until(wanted.Until).Truncate(time.Second)+time.Second), longest.spec.For)
		_, err = s.Tasks.Pause(client.Pause{Only: guard, For: left, Reason: fmt.Sprintf("%s %.253s: %.180s", api.PauseKind, longest.Name, longest.spec.Reason)}, false, s.actor)
	}
	if err == nil {
		s.applied.Put(guard, wanted)
	}
	return err
}

// PauseCluster has every node only audit, and returns the name of the resource that says so, and when that ends.
func PauseCluster(ctx context.Context, kubeconfig string, p client.Pause) (name string, until time.Time, err error) {
	s, err := connect(kubeconfig)
	if err != nil {
		return "", until, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	spec := map[string]any{"for": p.For.String(), "reason": p.Reason}
	if p.Only != "" {
		spec["only"] = p.Only
	}
	made, err := s.whole.Resource(api.Pauses).Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": policy.APIVersion, "kind": api.PauseKind, "metadata": map[string]any{"generateName": "pause-"}, "spec": spec,
	}}, meta.CreateOptions{})
	if err != nil {
		return "", until, explain(err)
	}
	return made.GetName(), readPause(made).until(), nil
}

// ResumeCluster deletes every SandboxPause.
func ResumeCluster(ctx context.Context, kubeconfig string) error {
	s, err := connect(kubeconfig)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return explain(s.whole.Resource(api.Pauses).DeleteCollection(ctx, meta.DeleteOptions{}, meta.ListOptions{}))
}

// explain makes the API server's refusals like the daemon's.
func explain(err error) error {
	switch {
	case failures.IsNotFound(err):
		return fmt.Errorf("the cluster has no %s resource (is Seamwall's chart installed there?)", api.PauseKind)
	case failures.IsInvalid(err) || failures.IsForbidden(err):
		return fault.Conflict.Of(err)
	}
	return err
}
