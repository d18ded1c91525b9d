package metrics

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/seamwall/seamwall/pkg/event"
)

func refusal(policy, name string, count uint64) *event.Event {
	return &event.Event{
		Kind: event.KindDNS, Verdict: event.Denied, Reason: event.ReasonNotAllowed, Count: count,
		Task: &event.Task{Policy: policy}, Destination: &event.Destination{Name: name},
	}
}

func TestPoliciesAreBoundedAndNothingIsUncounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New()
		m.Expect("first")
		each := testutil.CollectAndCount(m.flows)
		for i := range 3 * maxPolicies {
			m.Observe(refusal(fmt.Sprint("p", i), "x.test", 2))
		}
		if got := testutil.ToFloat64(m.flows.WithLabelValues("denied", "not-allowed", OtherPolicy)); got != 2*(2*maxPolicies+1) {
			t.Errorf("%v are counted for the others", got)
		}
		time.Sleep(policyIdle)
		m.Observe(refusal("new", "x.test", 1))
		if series := testutil.CollectAndCount(m.flows); series != (maxPolicies+1)*each || testutil.ToFloat64(m.flows.WithLabelValues("denied", "not-allowed", "new")) != 1 {
			t.Errorf("there are %d series, and %d for each policy", series, each)
		}
	})
}

func TestTopListKeepsHeavyHittersAndBoundsChurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, seen := New(), map[target]bool{}
		for second := range 180 {
			for i := range 200 {
				m.Observe(refusal("p", fmt.Sprint(second, "-", i, "\xff\n", strings.Repeat("x", 250)), uint64(1+second/20)))
			}
			m.Observe(refusal("p", "heavy.test", 100))
			for key := range m.top.counts() {
				if seen[key] = true; len(key.destination) > 130 {
					t.Fatalf("got %q", key.destination)
				}
			}
			time.Sleep(time.Second)
		}
		heavy := m.top.counts()[target{event.Denied, "heavy.test"}]
		if testutil.CollectAndCount(m.top) > topShown || len(seen) > 3*topShown || heavy > 18000 || heavy < 17000 {
			t.Errorf("%d were shown, and heavy.test has %d", len(seen), heavy)
		}
		if time.Sleep(2 * topWindow); testutil.CollectAndCount(m.top) != 0 {
			t.Error("old refusals are still shown")
		}
	})
}
