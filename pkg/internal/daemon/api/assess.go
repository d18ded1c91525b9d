package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/assure/inspect"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/task"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

const assessPatience = 60 * time.Second

// assess does work on a live task, which may hang on a file system of the task's. Then that
// costs one thread, as a task gets no more work until the last has returned.
func assess[T any](a *Server, r *http.Request, work func(context.Context, task.View) (T, event.Event, error)) (any, error) {
	actor := callerOf(r).Actor
	v, err := a.Tasks.View(r.PathValue("id"), actor)
	if err != nil {
		return nil, err
	} else if _, busy := a.assessing.LoadOrStore(v.Record.Key, true); busy {
		return nil, fault.Conflict.Errorf("task %s is being inspected or probed already", v.ID)
	}
	var result T
	done := make(chan error, 1)
	go func() {
		// It is not the request's, so that a caller who leaves does not leave half a result in the log.
		ctx, cancel := context.WithTimeout(context.Background(), assessPatience/2)
		defer cancel()
		var e event.Event
		var err error
		if result, e, err = work(ctx, v); err == nil {
			e.Kind, e.Count, e.Task, e.Actor = event.KindAdmin, 1, v.Record.Subject(), actor
			a.Log.Append(e)
		}
		a.assessing.Delete(v.Record.Key)
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-r.Context().Done():
		return nil, r.Context().Err()
	case <-time.After(assessPatience):
		return nil, fault.Timeout.Errorf("one of the task's file systems does not answer")
	}
}

func (a *Server) inspect(r *http.Request) (any, error) {
	return assess(a, r, func(ctx context.Context, v task.View) (*event.Inspection, event.Event, error) {
		found := inspect.Run(ctx, inspect.Subject{View: v, Others: a.Tasks.Records(), Catalogue: a.Files.Catalogue})
		return found, event.Event{Reason: event.ReasonInspected, Detail: text.Count(len(found.Findings), "finding"), Inspection: found}, nil
	})
}

func (a *Server) probe(r *http.Request) (any, error) {
	return assess(a, r, func(ctx context.Context, v task.View) ([]client.Trial, event.Event, error) {
		trials, err := a.Prober.Run(ctx, v)
		var outcomes []string
		for _, t := range trials {
			outcomes = append(outcomes, t.Test+" "+string(t.Outcome))
		}
		return trials, event.Event{Reason: event.ReasonProbed, Detail: strings.Join(outcomes, ", ")}, err
	})
}
