package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/policy"
	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// BenchmarkResume sets resuming a task that has looked up 50 names against attaching a new one. Each gets a new veth.
func BenchmarkResume(b *testing.B) {
	policies, _, err := policy.Parse("p", []byte("spec: {ttl: 9h, egress: {budget: 1GB, allow: ['*.ok.test']}}"))
	h.Must(b, err)
	first := h.Inhabit(b, h.Sandbox{Network: h.NewVeth(b, false)})
	_, err = h.Shared.Client.Attach(b.Context(), "moved", client.AttachSpec{Policy: policies[0], Interfaces: []string{first.Link}})
	h.Must(b, err)
	for i := range 50 {
		name := fmt.Sprintf("n%d.ok.test", i)
		h.Bed.DNS.Point(name, fmt.Sprint("203.0.113.", 100+i), bed.V6.OK)
		_, _, err := (&dns.Client{Dialer: first.Dialer()}).Exchange(new(dns.Msg).SetQuestion(name+".", dns.TypeA), bed.At(bed.V4.Resolver, 53))
		h.Must(b, err)
	}
	state, err := h.Shared.Suspend(b.Context(), "moved")
	h.Must(b, err)
	took := race(b, 5, 3, func(contender int) float64 {
		network, err := h.Bed.NewVeth(false)
		h.Must(b, err)
		id, spec := "new", client.AttachSpec{Policy: policies[0], Interfaces: []string{network.Link}}
		if contender == 2 {
			id, spec.Policy, spec.Resume = "moved", nil, state
		}
		began := time.Now()
		_, err = h.Shared.Client.Attach(b.Context(), id, spec)
		spent := time.Since(began)
		_, released := h.Shared.Detach(b.Context(), id, client.Detachment{Release: true})
		h.Must(b, err, released, network.Close())
		return float64(spent)
	})
	b.ReportMetric(median(took[0]), "ns/op")
	b.ReportMetric(paired(took[1], took[0], ratio), "control-ratio")
	b.ReportMetric(paired(took[2], took[0], ratio), "resume-ratio")
}
