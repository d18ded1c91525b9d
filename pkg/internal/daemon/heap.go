package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// headroom is how much garbage may gather. Go's default is as much as is live, and on a full node that is mostly rules, which do not change.
const headroom = 8 << 20

// boundGarbage runs again after every collection.
func boundGarbage() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(max(15, int(100*headroom/max(headroom, live[0].Value.Uint64()))))
	runtime.AddCleanup(new(*byte), func(struct{}) { boundGarbage() }, struct{}{})
}
