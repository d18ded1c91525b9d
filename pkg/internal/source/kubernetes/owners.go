package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The API groups of Agent Sandbox.
const (
	sandboxGroup   = "agents.x-k8s.io"
	extensionGroup = "extensions." + sandboxGroup
)

// A lineage is what owns a pod of Agent Sandbox's.
type lineage struct {
	sandbox, pool, claim string
	claimUID             string
	named                *string // the policy that its claim or its Sandbox asks for
}

// owners follows the owner references of this node's pods. A claim changes a warm pod's
// Sandbox and need not change the pod, so each has a watch: on its Sandbox, and later on its claim.
type owners struct {
	server  *server
	changed func(uid string)

	mu    sync.Mutex
	byPod map[string]*ownerWatch
}

type ownerWatch struct {
	*mirror[*meta.ObjectMeta]
	stop    context.CancelFunc
	onClaim bool
	known   lineage // of its Sandbox
	claims  *string // the policy that its claim last named
}

func ownerOf(o meta.Object, group, kind string) (owner meta.OwnerReference, version schema.GroupVersion, found bool) {
	references := o.GetOwnerReferences()
	i := slices.IndexFunc(references, func(r meta.OwnerReference) bool {
		version, _ = schema.ParseGroupVersion(r.APIVersion) // empty if it is bad
		return version.Group == group && r.Kind == kind
	})
	if i < 0 {
		return owner, version, false
	}
	return references[i], version, true
}

var errOwnerUnread = errors.New("its Sandbox or its claim has not been read yet")

// of returns the zero lineage for a pod that no Sandbox has owned.
func (o *owners) of(ctx context.Context, p *pod) (lineage, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	w := o.byPod[p.runtimeUID]
	if w == nil {
		owner, version, found := ownerOf(p, sandboxGroup, "Sandbox")
		if !found {
			return lineage{}, nil
		}
		w = o.watch(ctx, p, version.WithResource("sandboxes"), owner.Name, lineage{sandbox: owner.Name})
	}
	if !w.HasSynced() {
		return w.known, errOwnerUnread
	}
	if w.onClaim {
		if claim, found := w.get(p.Namespace + "/" + w.known.claim); found && string(claim.UID) == w.known.claimUID {
			w.claims = policyNameIn(claim.Labels)
		}
		now := w.known
		now.named = cmp.Or(w.claims, now.named)
		return now, nil
	}
	box, found := w.get(p.Namespace + "/" + w.known.sandbox)
	if !found {
		return w.known, nil
	}
	pool, _, _ := ownerOf(box, extensionGroup, "SandboxWarmPool")
	w.known.pool, w.known.named = pool.Name, policyNameIn(box.Labels)
	claim, version, claimed := ownerOf(box, extensionGroup, "SandboxClaim")
	if !claimed {
		return w.known, nil
	}
	w.stop()
	w.known.claim, w.known.claimUID = claim.Name, string(claim.UID)
	o.watch(ctx, p, version.WithResource("sandboxclaims"), claim.Name, w.known).onClaim = true
	return w.known, errOwnerUnread
}

func (o *owners) watch(ctx context.Context, p *pod, resource schema.GroupVersionResource, name string, known lineage) *ownerWatch {
	ctx, stop := context.WithCancel(ctx)
	uid := p.runtimeUID
	w := &ownerWatch{mirror: mirrorMetadata(o.server, resource, p.Namespace, name, func(_, _ *meta.ObjectMeta) { o.changed(uid) }), stop: stop, known: known}
	o.byPod[uid] = w
	go w.RunWithContext(ctx)
	go func() {
		select {
		case <-w.ready:
			o.changed(uid)
		case <-ctx.Done():
		}
	}()
	return w
}

// keepOnly stops watching for the pods that are gone.
func (o *owners) keepOnly(exists func(uid string) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for uid, w := range o.byPod {
		if !exists(uid) {
			w.stop()
			delete(o.byPod, uid)
		}
	}
}
