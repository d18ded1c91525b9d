package egress

import (
	"container/list"
	"iter"
)

// recent is a map that knows which key was put least recently.
type recent[K comparable, V any] struct {
	index map[K]*list.Element
	order list.List
}

type recentItem[K comparable, V any] struct {
	key   K
	value V
}

func (r *recent[K, V]) len() int { return len(r.index) }

func (r *recent[K, V]) get(key K) (value V, ok bool) {
	if e, ok := r.index[key]; ok {
		return e.Value.(recentItem[K, V]).value, true
	}
	return value, false
}

func (r *recent[K, V]) put(key K, value V) {
	if r.index == nil {
		r.index = map[K]*list.Element{}
	}
	r.remove(key)
	r.index[key] = r.order.PushBack(recentItem[K, V]{key, value})
}

func (r *recent[K, V]) remove(key K) {
	if e, ok := r.index[key]; ok {
		r.order.Remove(e)
		delete(r.index, key)
	}
}

func (r *recent[K, V]) oldest() (K, V) {
	item := r.order.Front().Value.(recentItem[K, V])
	return item.key, item.value
}

// all goes from the oldest to the latest. The current key may be removed meanwhile.
func (r *recent[K, V]) all() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for e := r.order.Front(); e != nil; {
			item := e.Value.(recentItem[K, V])
			if e = e.Next(); !yield(item.key, item.value) {
				return
			}
		}
	}
}
