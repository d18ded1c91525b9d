package kubernetes

import (
	"fmt"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// BaselineSource is the kind of source that a cluster's baselines have.
const BaselineSource = "resource"

// A clusterBaseline is one version of a SandboxBaseline.
type clusterBaseline struct {
	meta.ObjectMeta
	good *[]*policy.Baseline // nil if it has a fault
}

func (s *Source) readBaseline(o *unstructured.Unstructured) *clusterBaseline {
	b := &clusterBaseline{ObjectMeta: briefly(o)}
	spec, _ := o.Object["spec"].(map[string]any)
	parsed, err := parseResource(policy.BaselineKind, b.Name, spec)
	if err != nil {
		s.Log(event.Event{Kind: event.KindGap, Reason: event.ReasonPolicyFault, Count: 1, Detail: fmt.Sprintf("%s %s: %v", policy.BaselineKind, b.Name, err)})
	} else {
		b.good = &parsed.Baselines
	}
	return b
}

// followBaselines comes before any pod is looked at, so that none starts without them.
func (s *Source) followBaselines() {
	if !s.cluster.baselines.HasSynced() {
		return
	}
	all := map[string]*[]*policy.Baseline{}
	for _, b := range s.cluster.baselines.all() {
		all[b.Name] = b.good
	}
	s.Tasks.SetBaselines(BaselineSource, all)
}
