package task

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/policy"
)

const maxGrants = 256

// Allow lets a live task reach one more destination, or use one more socket.
// That outlasts a change of its policy, whose deny rules still win.
func (r *Registry) Allow(id string, grant client.Grant, actor *event.Actor) (*client.Task, error) {
	detail, err := policy.ParseSocket(grant.To)
	if err != nil && !strings.HasPrefix(grant.To, "/") && !strings.HasPrefix(grant.To, "@") {
		var to policy.Destination
		to, err = policy.ParseDestination(grant.To)
		detail = to.String()
	}
	if err != nil {
		return nil, refusal(http.StatusBadRequest, "%v", err)
	}
	given := store.Grant{To: detail}
	if grant.For > 0 {
		given.Until, detail = kernel.Now()+uint64(grant.For), fmt.Sprintf("%s, for %s", detail, time.Duration(grant.For))
	}
	return r.withRunning(id, actor, func(t *task) error {
		next := *t.record
		next.Grants = append(slices.DeleteFunc(slices.Clone(next.Grants), func(g store.Grant) bool { return g.To == given.To }), given)
		if len(next.Grants) > maxGrants {
			return refusal(http.StatusConflict, "the task is at its limit of %d such destinations (give it a new policy)", maxGrants)
		}
		if _, err := r.admit(next.Effective(), next.Attached); err != nil {
			return err
		}
		if err := t.change(&next); err != nil {
			return err
		}
		t.log(event.Event{Kind: event.KindAdmin, Reason: event.ReasonWidened, Actor: actor, Detail: detail})
		return nil
	})
}

func isOver(g store.Grant) bool { return g.Until != 0 && g.Until <= kernel.Now() }

func (t *task) expireGrants() error {
	next := *t.record
	var expired []string
	next.Grants = slices.DeleteFunc(slices.Clone(next.Grants), func(g store.Grant) bool {
		over := isOver(g)
		if over {
			expired = append(expired, g.To)
		}
		return over
	})
	if expired == nil {
		return nil
	}
	// The record stays as it is stored, so that a full disk cannot prolong a grant.
	t.record = &next
	err := t.change(&next)
	t.log(event.Event{Kind: event.KindAdmin, Reason: event.ReasonNarrowed, Detail: strings.Join(expired, ", ")})
	return err
}
