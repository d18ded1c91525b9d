package kubernetes

import (
	"context"
	"log/slog"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	objects "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// A mirror is a watched copy of some objects, each cut down to a T.
type mirror[T meta.Object] struct {
	cache.SharedIndexInformer
	// ready is closed once each object that was there at first has been read.
	ready <-chan struct{}
}

type listWatcher[List objects.Object] interface {
	List(context.Context, meta.ListOptions) (List, error)
	Watch(context.Context, meta.ListOptions) (watch.Interface, error)
}

// newMirror calls changed after each change, with the zero T for what there was not, or is no more.
func newMirror[From objects.Object, T meta.Object, List objects.Object](
	from listWatcher[List], example From, fields string, read func(From) T, changed func(old, now T),
) *mirror[T] {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts meta.ListOptions) (objects.Object, error) {
			opts.FieldSelector = fields
			return from.List(ctx, opts)
		},
		WatchFuncWithContext: func(ctx context.Context, opts meta.ListOptions) (watch.Interface, error) {
			opts.FieldSelector = fields
			return from.Watch(ctx, opts)
		},
	}, example, 0, cache.Indexers{})
	// These three fail only once it has started.
	_ = informer.SetTransform(func(object any) (any, error) {
		if raw, is := object.(From); is {
			return read(raw), nil
		}
		return object, nil
	})
	_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		slog.Warn("a watch has failed, and will be tried again", "error", err)
	})
	var none T
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(now any) { changed(none, now.(T)) },
		UpdateFunc: func(old, now any) { changed(old.(T), now.(T)) },
		DeleteFunc: func(old any) {
			if missed, is := old.(cache.DeletedFinalStateUnknown); is {
				old = missed.Obj
			}
			if last, is := old.(T); is {
				changed(last, none)
			}
		},
	})
	return &mirror[T]{informer, informer.HasSyncedChecker().Done()}
}

func mirrorWhole[T meta.Object](s *server, resource schema.GroupVersionResource, fields string, read func(*unstructured.Unstructured) T, changed func(old, now T)) *mirror[T] {
	return newMirror(s.whole.Resource(resource), new(unstructured.Unstructured), fields, read, changed)
}

// mirrorMetadata is for one object by its name, or for all.
func mirrorMetadata(s *server, resource schema.GroupVersionResource, namespace, name string, changed func(old, now *meta.ObjectMeta)) *mirror[*meta.ObjectMeta] {
	var fields string
	if name != "" {
		fields = "metadata.name=" + name
	}
	read := func(o *meta.PartialObjectMetadata) *meta.ObjectMeta { return new(briefly(o)) }
	return newMirror(s.meta.Resource(resource).Namespace(namespace), new(meta.PartialObjectMetadata), fields, read, changed)
}

func briefly(o meta.Object) meta.ObjectMeta {
	return meta.ObjectMeta{
		Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(), Generation: o.GetGeneration(),
		CreationTimestamp: o.GetCreationTimestamp(), Labels: o.GetLabels(), OwnerReferences: o.GetOwnerReferences(),
	}
}

// get takes a name, or a namespace, a slash and a name.
func (m *mirror[T]) get(key string) (object T, found bool) {
	item, _, _ := m.GetStore().GetByKey(key) // a store in memory does not fail
	object, found = item.(T)
	return object, found
}

func (m *mirror[T]) all() []T {
	items := m.GetStore().List()
	all := make([]T, len(items))
	for i, item := range items {
		all[i] = item.(T)
	}
	return all
}
