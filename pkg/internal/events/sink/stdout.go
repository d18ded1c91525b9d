package sink

import (
	"context"
	"io"
	"slices"
)

// A printer writes events as the log has them.
type printer struct{ out io.Writer }

// most is 1, as a pipe takes a short write whole, even from a daemon that is being killed.
func (*printer) most() int { return 1 }

func (p *printer) send(ctx context.Context, parcels []parcel) (uint64, error) {
	done := make(chan error, 1)
	// A write to a pipe that nobody reads cannot be called off.
	go func() {
		_, err := p.out.Write(append(slices.Clip(parcels[0].line), '\n'))
		done <- err
	}()
	select {
	case err := <-done:
		return 0, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}
