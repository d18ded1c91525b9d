package daemon

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/policydir"
	"github.com/seamwall/seamwall/pkg/internal/resolvconf"
	"github.com/seamwall/seamwall/pkg/internal/task"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/internal/version"
	"github.com/seamwall/seamwall/pkg/policy"
)

type api struct {
	*node
	events   string
	policies *policydir.Dir // nil without --policy-dir
}

func (a *api) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*http.Request) (any, error){
		"GET /v1/status":            a.status,
		"GET /v1/tasks":             func(*http.Request) (any, error) { return a.tasks.List(), nil },
		"POST /v1/tasks":            a.startTask,
		"DELETE /v1/tasks/{id}":     func(r *http.Request) (any, error) { return a.tasks.End(r.PathValue("id")) },
		"PUT /v1/tasks/{id}/policy": a.setPolicy,
		"GET /v1/policies/{name}":   func(r *http.Request) (any, error) { return a.policy(r.PathValue("name")) },
		"GET /v1/files":             a.file,
		"POST /v1/approvals":        a.approve,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			result, err := handle(r)
			respond(w, result, err)
		})
	}
	mux.HandleFunc("GET /v1/events", a.streamEvents)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusal := callerOf(r.Context()).refusal; refusal != nil {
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

func (a *api) status(*http.Request) (any, error) {
	status := client.Status{Version: version.String(), PID: os.Getpid(), Features: a.features()}
	if a.policies != nil {
		status.PolicyFaults = a.policies.Faults()
	}
	return status, nil
}

func (a *api) policy(name string) (*policy.Policy, error) {
	if a.policies == nil {
		return nil, refuse(http.StatusNotFound, fmt.Errorf("no policy named %.100q: the daemon has no --policy-dir", name))
	}
	p, names := a.policies.Get(name)
	if p == nil {
		return nil, refuse(http.StatusNotFound, fmt.Errorf("no policy named %.100q (%s)", name, text.Suggest(name, names)))
	}
	return p, nil
}

// parsePolicy reads a policy as a file is read, so that no field is ignored.
func parsePolicy(data []byte) (*policy.Policy, error) {
	policies, _, err := policy.Parse("policy", data)
	if err == nil && len(policies) != 1 {
		err = errors.New("a task takes one policy")
	}
	if err != nil {
		return nil, refuse(http.StatusBadRequest, err)
	}
	return policies[0], nil
}

func (a *api) startTask(r *http.Request) (any, error) {
	var request struct {
		client.TaskSpec
		Policy json.RawMessage `json:"policy"`
	}
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&request)
	if err == nil && (request.Policy == nil) == (request.PolicyName == "") {
		err = errors.New("give either policy or policyName")
	}
	if err != nil {
		return nil, refuse(http.StatusBadRequest, err)
	}
	spec := task.Spec{ID: request.ID, Labels: request.Labels, Follows: request.PolicyName != "", Owner: callerOf(r.Context()).PID, DNS: resolvconf.Read()}
	if !sharesNetwork(spec.Owner) {
		return nil, refuse(http.StatusConflict, errors.New("the daemon is in another network namespace (use --state-dir for one of your own)"))
	}
	if spec.Follows {
		spec.Policy, err = a.policy(request.PolicyName)
	} else {
		spec.Policy, err = parsePolicy(request.Policy)
	}
	if err != nil {
		return nil, err
	}
	started, err := a.tasks.Start(spec)
	if err == nil && spec.Follows {
		// Its file may have changed before the task was there to be told.
		if latest, _ := a.policies.Get(request.PolicyName); latest != nil && latest != spec.Policy {
			a.tasks.Reload(latest)
		}
	}
	return started, err
}

func (a *api) setPolicy(r *http.Request) (any, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, refuse(http.StatusBadRequest, err)
	}
	p, err := parsePolicy(body)
	if err != nil {
		return nil, err
	}
	return a.tasks.SetPolicy(r.PathValue("id"), p, callerOf(r.Context()).Actor)
}

func (a *api) needHandoff() error {
	if a.handoffErr != nil {
		return refuse(http.StatusNotImplemented, fmt.Errorf("files are not guarded: %w", a.handoffErr))
	}
	return nil
}

func (a *api) file(r *http.Request) (any, error) {
	if err := a.needHandoff(); err != nil {
		return nil, err
	}
	return a.files.Explain(r.FormValue("path"))
}

func (a *api) approve(r *http.Request) (any, error) {
	if err := a.needHandoff(); err != nil {
		return nil, err
	}
	file, lifted, err := a.files.Approve(r.FormValue("path"), r.FormValue("digest"))
	if lifted {
		a.Log.Append(event.Event{
			Kind: event.KindAdmin, Reason: event.ReasonApproved, Count: 1, Task: file.Task,
			File: &event.File{Path: file.Path, Digest: file.Digest}, Actor: callerOf(r.Context()).Actor,
		})
	}
	return file, err
}

func parseEventQuery(values url.Values) (client.EventQuery, error) {
	q := client.EventQuery{Filter: event.Filter{Task: values.Get("task"), Kind: event.Kind(values.Get("kind")), Verdict: event.Verdict(values.Get("verdict"))}}
	var errs [4]error
	q.Since, errs[0] = time.Parse(time.RFC3339Nano, cmp.Or(values.Get("since"), "0001-01-01T00:00:00Z"))
	q.After, errs[1] = strconv.ParseUint(cmp.Or(values.Get("after"), "0"), 10, 64)
	q.Last, errs[2] = strconv.Atoi(cmp.Or(values.Get("last"), "0"))
	q.Follow, errs[3] = strconv.ParseBool(cmp.Or(values.Get("follow"), "false"))
	return q, errors.Join(errs[:]...)
}

func (a *api) streamEvents(w http.ResponseWriter, r *http.Request) {
	q, err := parseEventQuery(r.URL.Query())
	if err != nil {
		respond(w, nil, refuse(http.StatusBadRequest, err))
		return
	}
	w.Header().Set("Content-Type", "application/jsonl")
	send := func(_ *event.Event, line []byte) error {
		_, err := w.Write(line)
		return err
	}
	if q.Follow {
		err = a.Log.Follow(r.Context(), q.Filter, q.Last, send, w.(http.Flusher).Flush)
	} else {
		err = eventlog.NewReader(a.events, q.Filter).Read(q.Last, send)
	}
	if err != nil {
		panic(http.ErrAbortHandler) // so that the stream does not look complete
	}
}
