package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

type api struct {
	*node
	events string
	group  int // whose members may call, or -1
	// assessing has the keys of the tasks that are being inspected or probed.
	assessing sync.Map
}

func (a *api) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*http.Request) (any, error){
		"GET /v1/status":                   func(*http.Request) (any, error) { return a.status(), nil },
		"POST /v1/checkpoints":             rootOnly(a.checkpoint),
		"GET /v1/tasks":                    a.listTasks,
		"POST /v1/tasks":                   a.startTask,
		"DELETE /v1/tasks/{id}":            func(r *http.Request) (any, error) { return a.tasks.End(r.PathValue("id"), callerOf(r).Actor) },
		"PUT /v1/tasks/{id}":               rootOnly(a.attach),
		"POST /v1/tasks/{id}/detach":       rootOnly(a.detach),
		"PUT /v1/tasks/{id}/quarantine":    rootOnly(a.quarantine),
		"DELETE /v1/tasks/{id}/quarantine": rootOnly(a.quarantine),
		"PUT /v1/tasks/{id}/policy":        a.setPolicy,
		"POST /v1/tasks/{id}/grants":       a.allow,
		"POST /v1/tasks/{id}/processes":    a.join,
		"POST /v1/tasks/{id}/inspections":  a.inspect,
		"POST /v1/tasks/{id}/probes":       a.probe,
		"POST /v1/pause":                   func(r *http.Request) (any, error) { return a.pause(r, false) },
		"POST /v1/resume":                  func(r *http.Request) (any, error) { return a.pause(r, true) },
		"GET /v1/policies/{name}":          func(r *http.Request) (any, error) { return a.policy(r.PathValue("name")) },
		"GET /v1/files":                    a.file,
		"GET /v1/review":                   a.review,
		"POST /v1/approvals":               a.approve,
		"POST /v1/reversions":              a.revert,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			result, err := handle(r)
			respond(w, result, err)
		})
	}
	mux.HandleFunc("GET /v1/events", a.streamEvents)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusal := callerOf(r).refusal; refusal != nil {
			respond(w, nil, refuse(http.StatusForbidden, refusal))
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, 2*policy.MaxFileSize)
		mux.ServeHTTP(w, r)
	})
}

func refuse(status int, err error) error { return &client.Error{Status: status, Message: err.Error()} }

func respond(w http.ResponseWriter, result any, err error) {
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		status := http.StatusInternalServerError
		if refusal := (*client.Error)(nil); errors.As(err, &refusal) {
			status = refusal.Status
		}
		w.WriteHeader(status)
		result = client.Error{Message: err.Error()}
	}
	_ = json.NewEncoder(w).Encode(result) // fails only if the caller has gone
}

func (a *api) policy(name string) (*policy.Policy, error) {
	if a.policies == nil {
		return nil, refuse(http.StatusNotFound, fmt.Errorf("no policy named %.100q: the daemon has no --policy-dir (put it in /etc/seamwall/policies, then restart the daemon, which is process %d; tasks stay enforced)", name, os.Getpid()))
	}
	p, names := a.policies.Get(name)
	if fault := a.policies.FaultOf(name); p == nil && fault != nil {
		return nil, refuse(http.StatusNotFound, fmt.Errorf("no policy named %.100q, as its file is bad: %s", name, fault.Error()))
	} else if p == nil {
		return nil, refuse(http.StatusNotFound, fmt.Errorf("no policy named %.100q (%s)", name, text.Suggest(name, names)))
	}
	return p, nil
}

// decode reads a request's body, and ignores no field.
func decode(r *http.Request, into any) error {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return refuse(http.StatusBadRequest, err)
	}
	return nil
}
