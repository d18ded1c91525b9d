package kernel

import (
	"encoding/binary"
	"errors"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
)

// A Ring reads records from the kernel. What is unread waits for the next reader.
type Ring[T any] struct {
	reader *ringbuf.Reader
	record ringbuf.Record
	decode func([]byte) (T, error)
}

func newRing[Raw, T any](m *ebpf.Map, convert func(*Raw) T) (*Ring[T], error) {
	reader, err := ringbuf.NewReader(m)
	return &Ring[T]{reader: reader, decode: func(sample []byte) (T, error) {
		var raw Raw
		_, err := binary.Decode(sample, binary.NativeEndian, &raw)
		return convert(&raw), err
	}}, err
}

// Each calls visit for every record, until the ring is closed.
func (r *Ring[T]) Each(visit func(T)) error {
	for {
		if err := r.reader.ReadInto(&r.record); errors.Is(err, os.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		record, err := r.decode(r.record.RawSample)
		if err != nil {
			return err
		}
		visit(record)
	}
}

// Close makes Each return.
func (r *Ring[T]) Close() error { return r.reader.Close() }
