package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/event"
)

func TestTenantsAreBoundedAndAllCounted(t *testing.T) {
	m := New("example.com/tenant")
	for i := range 2 * maxTenants {
		task := &event.Task{Policy: "p", Labels: map[string]string{"example.com/tenant": fmt.Sprint("\xff\x00", i)}}
		m.Observe(&event.Event{Kind: event.KindAdmin, Reason: event.ReasonQuarantined, Count: 1, Task: task})
	}
	page := httptest.NewRecorder()
	m.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	rest := fmt.Sprintf(`seamwall_quarantines_total{example_com_tenant="(other)"} %d`, maxTenants+1)
	if got := page.Body.String(); strings.Count(got, "\nseamwall_quarantines_total{") != maxTenants+1 || !strings.Contains(got, rest) {
		t.Errorf("got\n%s", got)
	}
	if VetLabels([]string{"a.b", "a/b"}) == nil || VetLabels([]string{"verdict"}) == nil {
		t.Error("labels that clash were taken")
	}
}
