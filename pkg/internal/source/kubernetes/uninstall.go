package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	failures "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
)

// Uninstall has each of a DaemonSet's nodes run reset in place of the daemon, and waits until all have.
// A daemon cannot do that as it stops: it could not tell an uninstall from an upgrade, and it may be dead.
func Uninstall(ctx context.Context, namespace, name string, leave []string, out io.Writer) error {
	s, err := connect("")
	if err != nil {
		return err
	}
	sets := s.whole.Resource(schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "daemonsets"}).Namespace(namespace)
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		set, err := sets.Get(ctx, name, meta.GetOptions{})
		if err == nil {
			err = turnToReset(set, leave)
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

// turnToReset changes only what the chart sets, so that a rollback undoes all of it.
func turnToReset(set *unstructured.Unstructured, leave []string) error {
	containers, _, _ := unstructured.NestedSlice(set.Object, "spec", "template", "spec", "containers")
	if len(containers) == 0 {
		return errors.New("the DaemonSet has no container")
	}
	daemon, _ := containers[0].(map[string]any) // the API server has checked it
	args, _, _ := unstructured.NestedStringSlice(daemon, "args")
	args = slices.DeleteFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "--metrics-address=") })
	return errors.Join(
		unstructured.SetNestedStringSlice(daemon, slices.Concat(leave, args), "args"),
		unstructured.SetNestedSlice(set.Object, containers, "spec", "template", "spec", "containers"),
		unstructured.SetNestedField(set.Object, "100%", "spec", "updateStrategy", "rollingUpdate", "maxUnavailable"))
}

// AnswerProbes passes every probe at an address, until the context ends. It is how a node says that it has been reset.
func AnswerProbes(ctx context.Context, address string) error {
	server := &http.Server{Addr: address, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadTimeout: callTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
