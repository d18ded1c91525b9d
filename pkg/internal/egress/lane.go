package egress

import (
	"runtime"
	"sync"
	"time"
)

// A lane holds one task's packets until the daemon gets to them. Each task has
// its own, so one that floods it delays and loses only its own.
type lane struct {
	mu      sync.Mutex
	waiting []laneItem
	bytes   int
	running bool
	paced   uint
}

type laneItem struct {
	size int
	work func()
	came time.Time // only for a gauge
}

// serve has work done in the task's turn, and reports whether there was room for it.
func (g *Guard) serve(size int, work func()) bool {
	l := &g.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) >= maxLanePackets || l.bytes+size > maxLaneBytes {
		if g.engine.gauge != nil {
			g.engine.gauge.Dropped()
		}
		return false
	}
	item := laneItem{size: size, work: work}
	if g.engine.gauge != nil {
		item.came = time.Now()
	}
	l.waiting, l.bytes = append(l.waiting, item), l.bytes+size
	if !l.running {
		l.running = true
		g.engine.workers.Go(g.runLane)
	}
	return true
}

// runLane paces a task that keeps the daemon busy, or it would take the cores
// and the resolver that other tasks' lookups need.
func (g *Guard) runLane() {
	l := &g.lane
	for served := 0; ; served++ {
		l.mu.Lock()
		if len(l.waiting) == 0 {
			l.waiting, l.running = nil, false
			l.mu.Unlock()
			return
		}
		item := l.waiting[0]
		l.waiting[0], l.waiting, l.bytes = laneItem{}, l.waiting[1:], l.bytes-item.size
		pressed := len(l.waiting) >= calmPackets || g.questions.Load() >= calmPackets
		if pressed {
			l.paced++
		}
		rests := pressed && l.paced%pacedPackets == 0
		l.mu.Unlock()
		if rests {
			time.Sleep(time.Millisecond)
		} else if served > 0 {
			runtime.Gosched() // or it would keep a core for 10 ms at a time
		}
		if item.work(); g.engine.gauge != nil {
			g.engine.gauge.Served(time.Since(item.came))
		}
	}
}

// overLane reports a packet for which serve had no room.
func (g *Guard) overLane() { g.overQuota("packets awaiting the daemon") }
