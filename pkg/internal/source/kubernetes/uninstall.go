package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	failures "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
)

// Uninstall has each of a DaemonSet's nodes run reset in place of the daemon, and waits until all have.
// A daemon cannot do that as it stops: it could not tell an uninstall from an upgrade, and it may be dead.
func Uninstall(ctx context.Context, namespace, name string, idle []string, out io.Writer) error {
	s, err := connect("")
	if err != nil {
		return err
	}
	sets := s.whole.Resource(schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "daemonsets"}).Namespace(namespace)
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		set, err := sets.Get(ctx, name, meta.GetOptions{})
		if err == nil {
			err = turnToReset(set, idle)
		}
		if err == nil {
			_, err = sets.Update(ctx, set, meta.UpdateOptions{})
		}
		return err
	})
	if failures.IsNotFound(err) {
		return nil
	}
	for said := ""; err == nil; {
		if set, absent := sets.Get(ctx, name, meta.GetOptions{}); absent == nil { // there is always another try
			count := func(field string) int64 {
				n, _, _ := unstructured.NestedInt64(set.Object, "status", field) // absent means 0
				return n
			}
			nodes, updated, ready := count("desiredNumberScheduled"), count("updatedNumberScheduled"), count("numberReady")
			if count("observedGeneration") == set.GetGeneration() && updated == nodes && ready == nodes {
				_, err = fmt.Fprintf(out, "nothing is left in the kernel of any of %d nodes\n", nodes)
				return err
			}
			if now := fmt.Sprintf("of %d nodes, %d have been told to reset, and %d are ready", nodes, updated, ready); now != said {
				said = now
				fmt.Fprintln(out, now)
			}
		}
		select {
		case <-ctx.Done():
			err = errors.New("stopped before every node was reset")
		case <-time.After(time.Second):
		}
	}
	return err
}

// turnToReset makes reset an init container, so that a pod is ready once it has worked.
func turnToReset(set *unstructured.Unstructured, idle []string) error {
	containers, _, _ := unstructured.NestedSlice(set.Object, "spec", "template", "spec", "containers")
	if len(containers) == 0 {
		return errors.New("the DaemonSet has no container")
	}
	daemon, _ := containers[0].(map[string]any) // the API server has checked it
	for _, field := range []string{"ports", "startupProbe", "livenessProbe", "readinessProbe"} {
		delete(daemon, field)
	}
	reset, args := maps.Clone(daemon), []any{}
	for _, arg := range idle {
		args = append(args, arg)
	}
	reset["name"], reset["args"], daemon["args"] = "reset", []any{"reset"}, args
	return errors.Join(
		unstructured.SetNestedSlice(set.Object, []any{reset}, "spec", "template", "spec", "initContainers"),
		unstructured.SetNestedSlice(set.Object, []any{daemon}, "spec", "template", "spec", "containers"),
		unstructured.SetNestedField(set.Object, int64(0), "spec", "minReadySeconds"),
		unstructured.SetNestedMap(set.Object, map[string]any{"type": "RollingUpdate", "rollingUpdate": map[string]any{"maxUnavailable": "100%"}}, "spec", "updateStrategy"))
}
