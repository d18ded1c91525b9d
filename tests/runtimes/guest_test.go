//go:build guest

package runtimes

import (
	"net"
	"testing"
	"time"

	h "github.com/seamwall/seamwall/tests/harness"
)

const inGuest = true

// Such as systemd-resolved's, or nscd's.
func TestHostsResolverIsNotAskedOverItsSocket(t *testing.T) {
	work := workFolder(t)
	resolver, err := net.ListenPacket("unixgram", work+"/resolver")
	h.Must(t, err)
	defer resolver.Close()
	for policy, wantAsked := range map[string]bool{"web": false, "open": true} {
		b := newBundle(t, newID(), work, "probe unix dgram /work/resolver")
		b.Annotations["seamwall.dev/policy"] = policy
		result := b.run(t, "runc")
		h.Must(t, resolver.SetDeadline(time.Now().Add(time.Second)))
		if _, _, err := resolver.ReadFrom(make([]byte, 64)); (err == nil) != wantAsked {
			t.Errorf("under %s the resolver got %v, after %s", policy, err, result)
		}
		if !wantAsked {
			logOf(b.id).WantEvent(t, "socket denied host-socket")
		}
	}
}
