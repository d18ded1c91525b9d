package sink

import (
	"context"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

// parting is how long a daemon that stops lets its sinks finish. The next one sends the rest.
const parting = 500 * time.Millisecond

// A Group runs a daemon's sinks.
type Group struct {
	rounds      []*round
	work        sync.WaitGroup
	close, stop context.CancelFunc
}

// Start begins delivering the log in dir, from where each sink had got to.
func Start(configs []Config, log *eventlog.Log, dir string, s *store.Store) (*Group, error) {
	g := new(Group)
	for _, c := range configs {
		courier, err := newCourier(c)
		if err != nil {
			return nil, err
		}
		g.add(c, courier, log, dir, s)
	}
	g.start(s)
	return g, nil
}

func (g *Group) add(c Config, courier courier, log *eventlog.Log, dir string, s *store.Store) {
	g.rounds = append(g.rounds, &round{feed: newFeed(c, log, dir, store.NewTable[cursor](s, "cursors")), courier: courier, began: time.Now(), pace: newBackOff(maxBackOff)})
}

func (g *Group) start(s *store.Store) {
	var running, closing context.Context
	running, g.stop = context.WithCancel(context.Background())
	closing, g.close = context.WithCancel(running)
	if len(g.rounds) == 0 {
		return
	}
	_ = s.Sync(time.Second) // a new sink's cursor; what cannot be stored is at worst delivered again
	for _, r := range g.rounds {
		g.work.Go(func() { r.run(running, closing) })
	}
}

// Stats returns each sink's.
func (g *Group) Stats() []Stats {
	stats := make([]Stats, len(g.rounds))
	for i, r := range g.rounds {
		stats[i] = *r.shown.Load()
	}
	return stats
}

// Close stops the sinks. Their cursors are stored as the store closes.
func (g *Group) Close() {
	g.close()
	defer time.AfterFunc(parting, g.stop).Stop()
	g.work.Wait()
	g.stop()
}
